"""A slot that inflects nothing, and accepts a substitute if the tagger finds that it agrees."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from conceptlab.languages.pipelines import load_tagger, tag_texts
from conceptlab.languages.registry import get_language
from conceptlab.languages.slot import NO_COMMON_WORD, OFFENSIVE, Slot, strip_candidate
from conceptlab.languages.slurs import load_slurs

DISAGREEMENT = "it does not agree with the target in gender, number, case or form"
_WORD = r"[^\W\d_]+(?:[-'’][^\W\d_]+)*"
_PHRASE = re.compile(rf"{_WORD}(?: {_WORD}){{0,2}}")


class Analysis(NamedTuple):
    pos: str
    lemma: str
    features: dict[str, str]
    """Universal Dependencies features, such as `{"Gender": "Fem"}`."""


@dataclass(frozen=True)
class TaggedSlot(Slot):
    language: str
    sentence: str
    start: int
    word: str
    pos: str
    analysis: Analysis

    @property
    def lemma(self) -> str:
        return self.analysis.lemma

    @property
    def form(self) -> tuple[str, str]:
        features = sorted(self.analysis.features.items())
        return f"{self.pos} {features}", self.match_case("xx xx")

    def list_related_words(self, members: Iterable[str]) -> set[str]:
        return {word.lower() for word in members}

    def fit_candidate(self, candidate: str) -> tuple[str | None, str]:
        text = strip_candidate(candidate).strip("„«» ")
        if len(text) < 2 or not _PHRASE.fullmatch(text):
            return None, NO_COMMON_WORD
        phrase = self.match_case(text)
        if self.is_offensive(phrase):
            return None, OFFENSIVE
        if not self.matches_morphology(phrase):
            return None, DISAGREEMENT
        before, after = self.sentence[: self.start], self.sentence[self.start + len(self.word) :]
        document = load_tagger(self.language)(before + phrase + after)
        found = _analyze_span(document, self.start, self.start + len(phrase), self.pos)
        is_target_word = " " not in phrase and found.lemma.lower() == self.lemma.lower()
        if found.pos != self.pos or is_target_word or phrase.lower() == self.word.lower():
            return None, NO_COMMON_WORD
        if found.features != self.analysis.features:
            return None, DISAGREEMENT
        return phrase, ""

    def matches_morphology(self, phrase: str) -> bool:
        """Compare a noun's own gender and number. In a sentence, it is tagged as its article is."""
        if self.pos != "NOUN":
            return True
        expected = self.analysis.features
        found = _analyze_phrase(self.match_case(phrase), self.pos, self.language).features
        names = expected.keys() & {"Gender", "Number"}
        return all(found.get(name) == expected[name] for name in names)

    def matches_part_of_speech(self, phrase: str) -> bool:
        """Tag a noun in lower case: with a capital, names and verbs pass as nouns too."""
        if self.pos != "NOUN":
            return True
        return _analyze_phrase(phrase.lower(), self.pos, self.language).pos == self.pos

    def is_offensive(self, phrase: str) -> bool:
        lemma = _analyze_phrase(phrase, self.pos, self.language).lemma
        forms = {phrase, lemma, *re.split("[ '’-]", phrase)}
        return not load_slurs(self.language).isdisjoint(form.lower() for form in forms)

    def match_case(self, phrase: str) -> str:
        if self.sentence.isupper():
            return phrase.upper()
        if not self.word[0].isupper():  # chat models capitalize list items
            return phrase.lower() if phrase[1:].islower() else phrase
        is_noun_capital = self.pos == "NOUN" and get_language(self.language).capitalizes_nouns
        if is_noun_capital and " " in phrase and any(map(str.isalpha, self.sentence[: self.start])):
            return phrase  # its first word may be an adjective
        return phrase[:1].upper() + phrase[1:]


def build_tagged_slots(
    spans: Sequence[tuple[str, int, int, str]], language: str
) -> list[TaggedSlot]:
    """Return a slot for each (sentence, start, end, part of speech)."""
    indices: dict[str, list[int]] = {}
    for index, (sentence, *_) in enumerate(spans):
        indices.setdefault(sentence, []).append(index)
    slots = {}
    for sentence, document in tag_texts([*indices], language):
        for index in indices[sentence]:
            _, start, end, pos = spans[index]
            analysis = _analyze_span(document, start, end, pos)
            slots[index] = TaggedSlot(language, sentence, start, sentence[start:end], pos, analysis)
    return [slots[index] for index in range(len(spans))]


def _analyze_span(document: Any, start: int, end: int, pos: str) -> Analysis:
    """Return the analysis of the span's first token that has `pos`, or else of its last."""
    tokens = document.char_span(start, end, alignment_mode="expand")
    token = next((each for each in tokens if each.pos_ == pos), tokens[-1])
    features = token.morph.to_dict()
    if features.get("Number") == "Plur" and not get_language(document.lang_).has_plural_gender:
        features.pop("Gender", None)
    return Analysis(token.pos_, token.lemma_, features)


@cache
def _analyze_phrase(phrase: str, pos: str, language: str) -> Analysis:
    return _analyze_span(load_tagger(language)(phrase), 0, len(phrase), pos)
