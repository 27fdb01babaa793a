"""Sentences with their concept sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat

from conceptlab.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class Target(NamedTuple):
    start: int
    end: int
    substitutes: Sequence[str]
    weights: Sequence[float] | None = None
    """Relative weights of the target and then its substitutes. None means equal weights."""


class Sentence(NamedTuple):
    text: str
    targets: Sequence[Target] = ()


def attach_sets(sentences: pd.DataFrame, sets: Sequence[pd.DataFrame]) -> list[Sentence]:
    """A target whose source failed has no set, and counts as an ordinary word."""
    targets = defaultdict(list)
    for table in sets:
        for row in table[table.members.notna()].sort_values("start").to_dict("records"):
            # Concatenation fills the column with NaN for a table that lacks it.
            weights = list(row["weights"]) if isinstance(row.get("weights"), Iterable) else None
            target = Target(row["start"], row["end"], list(row["members"][1:]), weights)
            targets[row["domain"], row["sentence"]].append(target)
    spans = zip(sentences.domain, sentences.sentence, strict=True)
    return [Sentence(text, targets[domain, text]) for domain, text in spans]


def normalize_weights(words: Sequence[str], weights: Sequence[float] | None) -> list[float]:
    """Return `weights` scaled to a sum of 1, or equal weights for None."""
    if weights is None:
        return [1 / len(words)] * len(words)
    if len(weights) != len(words):
        raise InputError(f"{list(words)} has {len(weights)} weights; expected {len(words)}.")
    for word, weight in zip(words, weights, strict=True):
        if not (isinstance(weight, SupportsFloat) and 0 <= float(weight) < math.inf):
            raise InputError(f"{word!r} has weight={weight!r}; expected a finite number >= 0.")
    if not (total := sum(map(float, weights))):
        raise InputError(f"The weights of {list(words)} sum to 0; expected a positive sum.")
    return [float(weight) / total for weight in weights]
