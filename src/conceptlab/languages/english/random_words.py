"""Sampling unrelated WordNet lemmas of given frequencies."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import count
from random import Random

from spacy.lang.en.stop_words import STOP_WORDS
from wordfreq import zipf_frequency

from conceptlab.languages.english import lexicon
from conceptlab.languages.slot import Slot

NEIGHBOR_COUNT = 40  # on each side, in the order of frequency
MAX_PHRASE_WORDS = 3  # the filter accepts no longer phrase


def sample_words(slot: Slot, members: Sequence[str], generator: Random) -> list[str]:
    """Return, for each substitute, a distinct unrelated lemma of the same frequency."""
    used = slot.list_related_words(members)
    sampled = []
    for member in members[1:]:
        words = lexicon.lemmatize_phrase(member.lower(), slot.pos).split()
        # Only a noun phrase can be made up: other phrases must be WordNet's own.
        words = words[-MAX_PHRASE_WORDS:] if slot.pos == "NOUN" else words[:1]
        for attempt in count():
            radius = NEIGHBOR_COUNT + attempt  # some slots, such as after "an", admit few words
            phrase = " ".join(
                _sample_by_frequency(word, slot.pos, radius, generator) for word in words
            )
            inflected = slot.inflect_candidate(phrase)
            if inflected and inflected.lower() not in used:
                used.add(inflected.lower())
                sampled.append(phrase)
                break
    return sampled


def _sample_by_frequency(word: str, pos: str, radius: int, generator: Random) -> str:
    vocabulary = _sort_by_frequency(pos)
    index = bisect_left(vocabulary, (zipf_frequency(word, "en"), word))
    return generator.choice(vocabulary[max(0, index - radius) : index + radius])[1]


@cache
def _sort_by_frequency(pos: str) -> list[tuple[float, str]]:
    names = lexicon.load_wordnet().all_lemma_names(lexicon.WORDNET_POS[pos])
    words = (name for name in names if name.isalpha() and len(name) > 2 and name not in STOP_WORDS)
    return sorted((zipf_frequency(word, "en"), word) for word in words)
