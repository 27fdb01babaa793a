"""Whether a model ranks a word's candidate substitutes as people did."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from conceptlab.evaluation.model_under_test import ModelUnderTest


def score_rows(model: ModelUnderTest, rows: pd.DataFrame) -> list[float]:
    """Generalized average precision (GAP) of a word's candidate substitutes, ranked by their
    probability after the left context, against people's judgments.

    `rows` has `sentence`, `start`, and the lists `candidates` and `weights`.
    """
    pairs = [(row.sentence[: row.start], c) for row in rows.itertuples() for c in row.candidates]
    scores = iter(model.score(pairs).tolist())
    return [compute_gap(weights, [next(scores) for _ in weights]) for weights in rows.weights]


def compute_gap(weights: Sequence[float], scores: Sequence[float]) -> float:
    """Return the generalized average precision (Kishida 2005) of ranking by `scores`."""

    def sum_precisions(ranked: np.ndarray) -> float:
        return float((ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked > 0].sum())

    gold = np.array(weights)
    order = np.argsort(-np.array(scores), kind="stable")
    return sum_precisions(gold[order]) / sum_precisions(np.sort(gold)[::-1])
