"""Dealing the substitutes of sets to unrelated targets."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from random import Random

import pandas as pd

from conceptlab.concepts.proposals import VerbatimWord
from conceptlab.concepts.sets import build_slots
from conceptlab.languages.slot import Slot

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
            VerbatimWord(word) if is_verbatim[index] else slots[index].convert_to_candidate(word)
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
    """Take a word from `unused` for each substitute, and repeat any of `words` where none fits.

    An unfiltered word that does not agree with the target is the last choice.
    """
    excluded, count = slot.list_related_words(members), len(members) - 1
    drawn: list[str] = []

    def accept_word(word: str, needs_agreement: bool = True) -> bool:
        is_checked = needs_agreement and isinstance(word, VerbatimWord)
        if is_checked and not slot.matches_morphology(word):
            return False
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
        for needs_agreement in (True, False):
            for index in chain(range(offset, len(words)), range(offset)):
                word = words[index]
                is_tried = needs_agreement or isinstance(word, VerbatimWord)
                if is_tried and accept_word(word, needs_agreement) and len(drawn) == count:
                    return drawn
    return drawn
