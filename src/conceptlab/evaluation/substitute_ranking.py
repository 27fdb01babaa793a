"""Whether a model ranks a word's candidate substitutes as people did."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer


def compute_gap(weights: Sequence[float], scores: Sequence[float]) -> float:
    """Return the generalized average precision (Kishida 2005) of ranking by `scores`."""

    def sum_precisions(ranked: np.ndarray) -> float:
        return float((ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked > 0].sum())

    gold = np.array(weights)
    order = np.argsort(-np.array(scores), kind="stable")
    return sum_precisions(gold[order]) / sum_precisions(np.sort(gold)[::-1])


def rank_substitutes(scorer: Scorer, encoder: Encoder, targets: pd.DataFrame) -> pd.DataFrame:
    """Return each target's `gap`, with its `candidates` ranked by p(candidate | left context)."""
    pairs = [(row.sentence[: row.start], c) for row in targets.itertuples() for c in row.candidates]
    scores = iter(scorer.score_spans(encoder.encode_continuations(pairs)))
    gaps = [compute_gap(each, [next(scores).log_prob for _ in each]) for each in targets.weights]
    return targets[["gold", "row", "group"]].assign(gap=gaps)
