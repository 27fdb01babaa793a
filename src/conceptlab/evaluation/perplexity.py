"""The sums that perplexities are made from, kept for each sentence and each member."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import eq
from typing import Any

import pandas as pd

from conceptlab.components.spans import Span
from conceptlab.modeling.corpus_samples import (
    CorpusText,
    build_samples,
    has_whole_text,
    iter_batches,
    list_sentences,
)
from conceptlab.modeling.encoded_text import tokenize_samples
from conceptlab.modeling.sentences import Sentence, Target
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

SENTENCE_COLUMNS = ["sentence", "log_prob", "tokens", "words", "bytes", "correct_tokens"]
MEMBER_COLUMNS = ["source", "sentence", "start", "member"]
Sets = Mapping[str, Sequence[CorpusText | Sentence]]
"""For each source, the same texts with that source's targets."""


def build_member_spans(encoder: Encoder, sets: Sets) -> tuple[pd.DataFrame, list[Span]]:
    """Return one row and one span per member of `sets`, each target before its substitutes."""
    rows, spans = [], []
    for source, texts in sets.items():
        for sentence in list_sentences(texts):
            for target in sentence.targets:
                words = [sentence.text[target.start : target.end], *target.substitutes]
                rows += [(source, sentence.text, target.start, word) for word in words]
        for passages in tokenize_samples(encoder, build_samples(texts)):
            spans += [span for each in passages for set_ in each.encode_members() for span in set_]
    return pd.DataFrame(rows, columns=MEMBER_COLUMNS), spans


def iter_member_batches(encoder: Encoder, sets: Sets) -> Iterator[tuple[pd.DataFrame, list[Span]]]:
    for batch in iter_batches(next(iter(sets.values()), [])):
        yield build_member_spans(encoder, {name: texts[batch] for name, texts in sets.items()})


def score_sentences(
    scorer: Scorer, encoder: Encoder, texts: Sequence[str | CorpusText | Sentence], sets: Sets
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one row per sentence, and one per member of each source's sets, from one pass.

    The rows of a document or conversation add up to all of its scored tokens.
    """
    items = [Sentence(text) if isinstance(text, str) else text for text in texts]
    batches = [*iter_batches(items)]
    tables = [
        _score_batch(scorer, encoder, items[batch], {n: each[batch] for n, each in sets.items()})
        for batch in (batches if batches[1:] else [slice(None)])
    ]
    sentences, members = zip(*tables, strict=True)
    return concatenate_tables(sentences), concatenate_tables(members)


def concatenate_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """An empty table would change the columns' types."""
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _score_batch(
    scorer: Scorer, encoder: Encoder, texts: Sequence[CorpusText | Sentence], sets: Sets
) -> tuple[pd.DataFrame, pd.DataFrame]:
    parts = _split_by_sentence(encoder, texts)
    part_spans = [span for each in parts for span, _ in each]
    per_member, member_spans = build_member_spans(encoder, sets)
    scores = iter(scorer.score_spans([*part_spans, *member_spans], has_whole_text(texts)))
    rows: list[tuple[Any, ...]] = []
    for sentence, own_parts in zip(list_sentences(texts), parts, strict=True):
        sums = [
            (
                score.log_prob,
                span.length,
                len(text.split()),
                len(text.encode()),
                sum(map(eq, score.greedy_tokens, span.tokens[span.start :], strict=True)),
            )
            for (span, text), score in zip(own_parts, scores, strict=False)
        ]
        rows.append((sentence.text, *map(sum, zip(*sums, strict=True))))
    per_sentence = pd.DataFrame(rows, columns=SENTENCE_COLUMNS)
    return per_sentence, per_member.assign(log_prob=[score.log_prob for score in scores])


def _split_by_sentence(
    encoder: Encoder, texts: Sequence[CorpusText | Sentence]
) -> list[list[tuple[Span, str]]]:
    """Return each sentence's scored spans, with the text of each.

    In a whole text, a sentence has all that is scored until the next row's sentence, such as an
    end-of-turn token or a code block. The first also has all that is scored before it.
    """
    samples = [
        Sentence(text.text)
        if isinstance(text, Sentence)
        # An empty set on a sentence's first character locates the sentence's first token.
        else text.build_sample([Sentence(s.text, [Target(0, 1, [])]) for s in text.sentences])
        for text in texts
    ]
    results: list[list[tuple[Span, str]]] = []
    for passages in tokenize_samples(encoder, samples):
        results.append([])
        is_first = True
        for each in passages:
            (tokens, start), (text, markers) = each.span, each.passage.sentence
            pairs = zip(each.encode_members(), markers, strict=True)
            cuts = [(spans[0].start, marker.start) for spans, marker in pairs][is_first:]
            is_first = is_first and not markers
            bounds = [(start, 0), *cuts, (len(tokens), len(text))]
            for index, ((first, offset), (stop, end)) in enumerate(pairwise(bounds)):
                if index:
                    results.append([])
                results[-1].append((Span(tokens[:stop], first), text[offset:end]))
    return results
