"""Whether a model prefers a held-out substitute to another target's substitute."""

from typing import TYPE_CHECKING

import numpy as np

from conceptlab.components.spans import Span, count_common_prefix

if TYPE_CHECKING:
    import pandas as pd

    from conceptlab.evaluation.model_under_test import ModelUnderTest


def score_rows(model: ModelUnderTest, rows: pd.DataFrame) -> list[float]:
    """How often a model prefers a substitute of a test sentence's word to a substitute of another
    test word. Any model that ignores the context scores 0.5.

    A row is a `member` and a `distractor`, and its value is the fraction of its swap's rows whose
    member wins. A model that ignores the context therefore has exactly 0.5 for every target, and
    for any subset or weighting of targets.

    Two words are compared at the first token in which they differ. Both tokens then come from one
    distribution, whose order no temperature changes. A tie counts half.
    """
    contexts = [text[:start] for text, start in zip(rows.sentence, rows.start, strict=True)]
    sides = [
        [*map(str.__add__, contexts, rows[name], strict=True)] for name in ("member", "distractor")
    ]
    texts = sorted({*sides[0], *sides[1]})
    tokens = dict(zip(texts, model.encode(texts), strict=True))
    span_indices: dict[Span, int] = {}
    indices = np.zeros((len(rows), 2), int)  # a pair in which one word begins the other is a tie
    for row, pair in enumerate(zip(*sides, strict=True)):
        first, second = map(tokens.__getitem__, pair)
        if (length := count_common_prefix(first, second)) < min(len(first), len(second)):
            spans = (Span(each[: length + 1], length) for each in (first, second))
            indices[row] = [span_indices.setdefault(span, len(span_indices)) for span in spans]
    log_probs = np.array(model.score_spans([*span_indices]).tolist() or [0])
    wins = (1 + np.sign(log_probs[indices[:, 0]] - log_probs[indices[:, 1]])) / 2
    return (
        rows.assign(win=wins).groupby(["source", "domain", "swap"]).win.transform("mean").tolist()
    )
