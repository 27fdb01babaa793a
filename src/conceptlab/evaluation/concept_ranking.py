"""Whether a model prefers a held-out substitute to another target's substitute."""

import numpy as np
import pandas as pd

from conceptlab.components.spans import Span, count_common_prefix
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

TARGET = ["source", "domain", "sentence", "start", "word"]


def rank_concepts(scorer: Scorer, encoder: Encoder, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each target's `accuracy`: the fraction of its swaps' `pairs` whose member wins.

    Both pairs of a swap count for both targets. A model that ignores the context therefore has
    exactly 0.5 for every target, and for any subset or weighting of targets.

    Two words are compared at the first token in which they differ. Both tokens then come from one
    distribution, whose order no temperature changes. A tie counts half.
    """
    contexts = [text[:start] for text, start in zip(pairs.sentence, pairs.start, strict=True)]
    sides = [
        [*map(str.__add__, contexts, pairs[name], strict=True)] for name in ("member", "distractor")
    ]
    texts = sorted({*sides[0], *sides[1]})
    tokens = dict(zip(texts, encoder.encode_texts(texts), strict=True))
    span_indices: dict[Span, int] = {}
    indices = np.zeros((len(pairs), 2), int)  # a pair in which one word begins the other is a tie
    for row, pair in enumerate(zip(*sides, strict=True)):
        first, second = map(tokens.__getitem__, pair)
        if (length := count_common_prefix(first, second)) < min(len(first), len(second)):
            spans = (Span(each[: length + 1], length) for each in (first, second))
            indices[row] = [span_indices.setdefault(span, len(span_indices)) for span in spans]
    log_probs = np.array([score.log_prob for score in scorer.score_spans([*span_indices])] or [0])
    wins = (1 + np.sign(log_probs[indices[:, 0]] - log_probs[indices[:, 1]])) / 2
    swaps = pairs.assign(win=wins).groupby(["source", "domain", "swap"])
    pairs = pairs.assign(accuracy=swaps.win.transform("mean").to_numpy())
    return pairs.groupby(TARGET, as_index=False).accuracy.mean()
