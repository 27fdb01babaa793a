"""Whether a model prefers a held-out substitute to another target's substitute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from conceptlab.components.spans import Span, Tokens, count_common_prefix
from conceptlab.modeling.corpus_samples import group_sentences, iter_batches, list_sentences
from conceptlab.modeling.sentences import Sentence, Target

if TYPE_CHECKING:
    import pandas as pd

    from conceptlab.evaluation.model_under_test import ModelUnderTest

EncodedRows = tuple[list[int], list[tuple[Tokens, Tokens]]]
"""Row indices, and for each the tokens up to the end of its member and of its distractor."""


def score_rows(model: ModelUnderTest, rows: pd.DataFrame) -> list[float]:
    """How often a model prefers a substitute of a test sentence's word to a substitute of another
    test word. Any model that ignores the context scores 0.5.

    A row is a `member` and a `distractor`, and its value is the fraction of its swap's rows whose
    member wins. A model that ignores the context therefore has exactly 0.5 for every target, and
    for any subset or weighting of targets.

    Two words are compared at the first token in which they differ. Both tokens then come from one
    distribution, whose order no temperature changes. A tie counts half.
    """
    wins = np.empty(len(rows))
    is_whole = "text_id" in rows
    encode = _encode_in_whole_texts if is_whole else _encode_in_sentences
    for indices, pairs in encode(model, rows):
        wins[indices] = _compare_pairs(model, pairs, is_whole)
    return (
        rows.assign(win=wins).groupby(["source", "domain", "swap"]).win.transform("mean").tolist()
    )


def _encode_in_sentences(model: ModelUnderTest, rows: pd.DataFrame) -> Iterator[EncodedRows]:
    contexts = [text[:start] for text, start in zip(rows.sentence, rows.start, strict=True)]
    sides = [
        [*map(str.__add__, contexts, rows[name], strict=True)] for name in ("member", "distractor")
    ]
    texts = sorted({*sides[0], *sides[1]})
    tokens = dict(zip(texts, model.encode(texts), strict=True))
    yield [*range(len(rows))], [(tokens[a], tokens[b]) for a, b in zip(*sides, strict=True)]


def _encode_in_whole_texts(model: ModelUnderTest, rows: pd.DataFrame) -> Iterator[EncodedRows]:
    """Each word follows all of its document or conversation before the target."""
    rows = rows.reset_index(drop=True)
    indices_by_target = rows.groupby(["domain", "sentence", "start"], sort=False).indices
    sentence_rows = rows.drop_duplicates(["domain", "sentence"])
    pairs = [*zip(rows.member, rows.distractor, strict=True)]
    targets = defaultdict(list)
    row_indices = {}  # by the identity of a target, since two texts can have equal ones
    for (domain, sentence, start), indices in sorted(indices_by_target.items()):
        words = sorted({word for index in indices for word in pairs[index]})
        target = Target(start, start + len(rows.word[indices[0]]), words)
        targets[domain, sentence].append(target)
        row_indices[id(target)] = indices
    keys = zip(sentence_rows.domain, sentence_rows.sentence, strict=True)
    texts = group_sentences(sentence_rows, [Sentence(key[1], targets[key]) for key in keys])
    for batch in iter_batches(texts):
        batch_targets = (t for sentence in list_sentences(texts[batch]) for t in sentence.targets)
        batch_indices, encoded = [], []
        for target, each in zip(batch_targets, model.encode_substitutes(texts[batch]), strict=True):
            tokens = dict(zip(target.substitutes, each, strict=True))
            batch_indices += [*row_indices[id(target)]]
            encoded += [(tokens[pairs[i][0]], tokens[pairs[i][1]]) for i in row_indices[id(target)]]
        yield batch_indices, encoded


def _compare_pairs(
    model: ModelUnderTest, pairs: Sequence[tuple[Tokens, Tokens]], is_whole: bool
) -> np.ndarray:
    span_indices: dict[Span, int] = {}
    indices = np.zeros((len(pairs), 2), int)  # a pair in which one word begins the other is a tie
    for row, (first, second) in enumerate(pairs):
        if (length := count_common_prefix(first, second)) < min(len(first), len(second)):
            spans = (Span(each[: length + 1], length) for each in (first, second))
            indices[row] = [span_indices.setdefault(span, len(span_indices)) for span in spans]
    log_probs = np.array(model.score_spans([*span_indices], is_whole).tolist() or [0])
    return (1 + np.sign(log_probs[indices[:, 0]] - log_probs[indices[:, 1]])) / 2
