"""Dealing the substitutes of sets to unrelated targets."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from random import Random

import pandas as pd

from conceptlab.concepts.proposals import VerbatimWord
from conceptlab.concepts.sets import build_slots
from conceptlab.concepts.slots import Slot

MAX_ATTEMPTS = 200  # for one target among the unused words, so that the time stays linear


def shuffle_words(sets: pd.DataFrame, seed: int) -> list[list[str] | None]:
    """Return other targets' substitutes for each row. Unfiltered ones stay unfiltered.

    Each split is shuffled alone, so training sets do not depend on held-out rows.
    """
    slots, members = build_slots(sets), list(sets.members)
    splits = sets.split if "split" in sets else [""] * len(sets)
    is_verbatim = [*sets.verbatim] if "verbatim" in sets else [False] * len(sets)
    groups: dict[str, list[int]] = {}
    for index, (split, slot) in enumerate(zip(splits, slots, strict=True)):
        if members[index] is not None:
            groups.setdefault(f"{split} {slot.pos}", []).append(index)
    candidates: list[list[str] | None] = [None] * len(sets)
    for name, indices in groups.items():
        generator = Random(f"{seed} {name}")
        words = [
            VerbatimWord(word) if is_verbatim[index] else word.lower()
            for index in indices
            for word in members[index][1:]
        ]
        generator.shuffle(words)
        generator.shuffle(indices)
        unused = deque(words)
        for index in indices:
            candidates[index] = _draw_words(slots[index], members[index], unused, words, generator)
    return candidates


def _draw_words(
    slot: Slot, members: Sequence[str], unused: deque[str], words: Sequence[str], generator: Random
) -> list[str]:
    """Take a word from `unused` for each substitute, and repeat any of `words` where none fits."""
    excluded, count = slot.list_related_words(members), len(members) - 1
    drawn: list[str] = []

    def accept_word(word: str) -> bool:
        inflected = word if isinstance(word, VerbatimWord) else slot.inflect_candidate(word)
        if not inflected or inflected.lower() in excluded:
            return False
        excluded.add(inflected.lower())
        drawn.append(word)
        return True

    for _ in range(min(MAX_ATTEMPTS, len(unused))):
        if len(drawn) < count and not accept_word(word := unused.popleft()):
            unused.append(word)
    if len(drawn) < count:
        offset = generator.randrange(len(words))
        for index in chain(range(offset, len(words)), range(offset)):
            if accept_word(words[index]) and len(drawn) == count:
                break
    return drawn
