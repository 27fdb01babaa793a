"""Sampling unrelated words of given frequencies."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import count
from random import Random

from conceptlab.concepts.proposals import VerbatimWord
from conceptlab.languages.english import random_words as english_random_words
from conceptlab.languages.english.random_words import MAX_PHRASE_WORDS, NEIGHBOR_COUNT
from conceptlab.languages.frequencies import get_frequency, sort_by_frequency
from conceptlab.languages.slot import Slot
from conceptlab.languages.tagged_slot import TaggedSlot

MAX_ATTEMPTS = 300  # for one substitute; a mistagged target may agree with no word


def sample_words(slot: Slot, members: Sequence[str], generator: Random) -> list[str]:
    """Return, for each substitute, a distinct unrelated word of the same frequency."""
    if not isinstance(slot, TaggedSlot):
        return english_random_words.sample_words(slot, members, generator)
    used = slot.list_related_words(members)
    return [_sample_word_form(slot, member, used, generator) for member in members[1:]]


def _sample_word_form(slot: TaggedSlot, member: str, used: set[str], generator: Random) -> str:
    """Add a word that agrees with the target to `used`, or any word after `MAX_ATTEMPTS`."""
    vocabulary = sort_by_frequency(slot.language)
    words = member.lower().split()[-MAX_PHRASE_WORDS:]
    indices = [bisect_left(vocabulary, (get_frequency(w, slot.language), w)) for w in words]
    for attempt in count():
        radius = NEIGHBOR_COUNT + attempt
        draws = (generator.choice(vocabulary[max(0, i - radius) : i + radius]) for i in indices)
        phrase = slot.match_case(" ".join(word for _, word in draws))
        if phrase.lower() in used or slot.is_offensive(phrase):
            continue
        if attempt >= MAX_ATTEMPTS or (
            slot.matches_part_of_speech(phrase) and slot.inflect_candidate(phrase)
        ):
            break
    used.add(phrase.lower())
    return VerbatimWord(phrase) if attempt >= MAX_ATTEMPTS else phrase
