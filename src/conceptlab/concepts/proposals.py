"""What a source returns, and its validation."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

from conceptlab.errors import InputError

Proposal = Sequence[str] | Mapping[str, float] | None
"""One target's substitutes, with or without weights. None means that the source failed."""


class VerbatimWord(str):
    """A substitute that skips the filter, unless its source has `filter: true`."""


class InvalidItem(str):
    """A refusal or prompt fragment. The filter fails a target that has nothing else."""


def validate_proposals(result: Any, words: Sequence[str]) -> list[Proposal]:
    """Return the source's `result` for the targets `words` as plain lists and dictionaries."""
    is_table = getattr(result, "ndim", 1) != 1 and hasattr(result, "columns")
    if is_table or isinstance(result, str | Mapping | Set) or not isinstance(result, Iterable):
        raise InputError(
            f"The source returned a {type(result).__name__}, expected a list with one item for "
            "each row of `targets`."
        )
    if len(items := [*result]) != len(words):
        raise InputError(f"The source returned {len(items)} items for {len(words)} targets.")
    return [
        _validate_proposal(item, f"The source's item {index}, for the target {word!r},")
        for index, (item, word) in enumerate(zip(items, words, strict=True))
    ]


def _validate_proposal(item: Any, location: str) -> Proposal:
    if item is None:
        return None
    if isinstance(item, str) or not isinstance(item, Iterable):
        raise InputError(
            f"{location} is {item!r}, expected a list of words, a mapping from word to weight, "
            "or None."
        )
    words = [*item]
    for word in words:
        if not isinstance(word, str):
            raise InputError(f"{location} has the substitute {word!r}, expected a string.")
    if isinstance(item, Mapping):
        return {word: validate_weight(item[word], word, location) for word in words}
    return sorted(words) if isinstance(item, Set) else words  # a set's order differs by process


def validate_weight(weight: Any, word: str, location: str) -> float:
    if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
        raise InputError(
            f"{location} gives {word!r} the weight {weight!r}, expected a finite number >= 0."
        )
    return float(weight)


def copy_weights(words: Sequence[str], target: str, weights: Sequence[float] | None) -> Proposal:
    """Give a control's `words` the `weights` of the set that it imitates, the target's first."""
    if weights is None:
        return words
    return dict(zip([target, *words], map(float, weights), strict=False))
