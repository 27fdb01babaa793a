"""Slots and lemmas, from English's lexicon or from another language's tagger."""

from collections.abc import Sequence

from conceptlab.languages.english import lexicon
from conceptlab.languages.english.slots import build_english_slots
from conceptlab.languages.pipelines import load_tagger
from conceptlab.languages.registry import ENGLISH, get_language
from conceptlab.languages.slot import Slot
from conceptlab.languages.tagged_slot import build_tagged_slots


def create_slots(spans: Sequence[tuple[str, int, int, str]], language: str) -> list[Slot]:
    """Return a slot for each (sentence, start, end, part of speech)."""
    if language == ENGLISH:
        return [*build_english_slots(spans)]
    return [*build_tagged_slots(spans, language)]


def lemmatize_phrase(phrase: str, pos: str, language: str) -> str:
    """Return the lower-case lemma of `phrase`."""
    text = phrase.lower()
    if language == ENGLISH:
        return lexicon.lemmatize_phrase(text, pos)
    if pos == "NOUN" and get_language(language).capitalizes_nouns:
        text = text.title()
    return " ".join(token.lemma_ for token in load_tagger(language)(text)).lower()
