"""A concept source: `{kind: "source.py:propose_substitutes", keep: 3}` in `catalog.sources`."""

from collections import Counter, defaultdict

import pandas as pd
from pydantic import PositiveInt


def propose_substitutes(targets: pd.DataFrame, *, keep: PositiveInt = 5) -> list[dict[str, int]]:
    """Words that follow the same word in the training text, weighted by their counts."""
    previous_words = [
        " ".join(row.sentence[: row.start].split()[-1:]) for row in targets.itertuples()
    ]
    splits = targets.get("split", ["train"] * len(targets))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for previous, word, split in zip(previous_words, targets.word, splits, strict=True):
        if split == "train":  # held-out text must not shape the training sets
            counts[previous.lower()][word.lower()] += 1
    return [dict(counts[previous.lower()].most_common(keep)) for previous in previous_words]
