"""Inflection of a substitute to agree with its target's number, tense, case and article."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import inflect
import lemminflect
from spacy.lang.en.stop_words import STOP_WORDS

from conceptlab.languages.english import lexicon
from conceptlab.languages.english.offensive import is_offensive
from conceptlab.languages.pipelines import tag_texts
from conceptlab.languages.registry import ENGLISH
from conceptlab.languages.slot import NO_COMMON_WORD, OFFENSIVE, Slot, strip_candidate

_WORD = r"[^\W\d_]+(?:-[^\W\d_]+)*"
_PHRASE = re.compile(rf"{_WORD}(?:['’]s|s['’])?(?: {_WORD}){{0,2}}")
_ARTICLE_BEFORE = re.compile(r"(?<![\w'’-])(an?) [\"'“‘(]?$", re.IGNORECASE)
_FORMS = {"VERB": ("VB", "VBP", "VBZ", "VBG", "VBD", "VBN"), "ADJ": ("JJ", "JJR", "JJS")}
_NUMBER_CUES = {
    "NNS": re.compile(r"\b(these|those|many|several|both|few) \0|\0 (are|were)\b", re.IGNORECASE),
    "NN": re.compile(r"\b(an?|this|each|every|one|another) \0", re.IGNORECASE),
}
SLOT_CACHE_SIZE = 2**15
_NO_PHRASE_START = {"a", "an", "the", "to", "be", "in", "of", "for", "on", "at", "by", "with"}


@dataclass(frozen=True)
class EnglishSlot(Slot):
    word: str
    article: str | None
    pos: str = "NOUN"
    tag: str = ""
    """The Penn Treebank tag, which tells "took" from "taken", and the number of "means"."""

    @staticmethod
    def from_span(
        sentence: str, start: int, end: int, pos: str = "NOUN", tag: str = ""
    ) -> EnglishSlot:
        article = _ARTICLE_BEFORE.search(sentence[max(0, start - 6) : start])
        if pos == "NOUN" and tag:  # agreement is surer than the tagger
            context = f"{sentence[max(0, start - 10) : start]}\0{sentence[end : end + 7]}"
            tag = next((t for t, pattern in _NUMBER_CUES.items() if pattern.search(context)), tag)
        return _get_shared_slot(
            sentence[start:end], article[1].lower() if article else None, pos, tag
        )

    @cached_property
    def lemma(self) -> str:
        """As WordNet spells it."""
        if self.pos != "NOUN":
            return _analyze_form(self.word.lower(), self.pos, self.tag)[0]
        if self._is_acronym:
            return self.word.removesuffix("s")
        return lexicon.singularize(self.word.lower())

    @property
    def form(self) -> tuple[str, str]:
        """The Penn tag and the letter case. Slots of one form spell a substitute alike."""
        if self.pos == "NOUN":
            tag = "NNS" if self._is_plural else "NN"
        else:
            tag = _analyze_form(self.word.lower(), self.pos, self.tag)[1]
        return tag, self._match_case("xx")

    def matches_article(self, phrase: str) -> bool:
        return self.article is None or self.article == _get_article(phrase.lower())

    def list_related_words(self, members: Iterable[str]) -> set[str]:
        """Return `members` and the target's inflected WordNet synonyms, in lower case."""
        names = (name for s in lexicon.get_senses(self.lemma, self.pos) for name in s.lemma_names())
        synonyms = filter(None, map(self.inflect_candidate, names))
        return {word.lower() for word in [*members, *synonyms]}

    def convert_to_candidate(self, member: str) -> str:
        return member.lower()

    def fit_candidate(self, candidate: str) -> tuple[str | None, str]:
        return _fit_shared_candidate(self, candidate)

    def _fit_candidate(self, candidate: str) -> tuple[str | None, str]:
        phrase = (
            self._inflect_noun(candidate)
            if self.pos == "NOUN"
            else self._inflect_verb_or_adjective(candidate)
        )
        if not phrase or phrase == self.word.lower():
            return None, NO_COMMON_WORD
        if is_offensive(phrase, self.pos):
            return None, OFFENSIVE
        if not self.matches_article(phrase):
            return None, "it does not fit the article before the target"
        return self._match_case(phrase), ""

    def _inflect_noun(self, candidate: str) -> str | None:
        phrase = _parse_common_noun(candidate)
        if phrase is None or lexicon.singularize(phrase) == self.lemma.lower():
            return None
        if (
            not self._is_plural
            and lexicon.get_senses(phrase)
            and _inflect_number(phrase, False) != phrase
        ):
            return None  # "digs" and "authorities" mean something else in the singular
        return _inflect_number(phrase, self._is_plural)

    def _inflect_verb_or_adjective(self, candidate: str) -> str | None:
        text = strip_candidate(candidate).lower().removeprefix("to ")
        if not _PHRASE.fullmatch(text):
            return None
        lemma, tag = _analyze_form(self.word.lower(), self.pos, self.tag)
        base = lexicon.lemmatize_phrase(text, self.pos)
        head, space, rest = base.partition(" ")
        # The forms of "be" depend on the subject.
        if base == lemma or head == "be" or not lexicon.get_senses(base, self.pos):
            return None
        if tag in ("VB", "VBP", "JJ"):
            return base
        # Most adjectives have no comparative, so only verbs may follow the rules.
        forms = lemminflect.getInflection(head, tag, inflect_oov=self.pos == "VERB")
        return forms[0] + space + rest if forms else None

    @cached_property
    def _is_acronym(self) -> bool:
        """Capitals that are spelling ("AI", "GPU", "TVs") and not emphasis ("DOG")."""
        stem = self.word.removesuffix("s")
        if self.pos != "NOUN" or len(stem) < 2 or not stem.isupper():
            return False
        is_ordinary_word = lexicon.is_common_noun(stem.lower()) and not lexicon.get_senses(stem)
        return stem != self.word or not is_ordinary_word

    @cached_property
    def _is_plural(self) -> bool:
        if self._is_acronym:
            return self.word.endswith("s")
        if self.tag.startswith("NN"):
            return self.tag.endswith("S")
        return lexicon.is_plural(self.word.lower())

    def _match_case(self, phrase: str) -> str:
        if self._is_acronym:
            return phrase
        if self.word.isupper() and len(self.word) > 1:
            return phrase.upper()
        return phrase.capitalize() if self.word[0].isupper() else phrase


# A corpus repeats its words, and a slot has no other state than its fields.
_get_shared_slot = lru_cache(SLOT_CACHE_SIZE)(EnglishSlot)
_fit_shared_candidate = lru_cache(4 * SLOT_CACHE_SIZE)(EnglishSlot._fit_candidate)


def build_english_slots(spans: Sequence[tuple[str, int, int, str]]) -> list[EnglishSlot]:
    """Return a slot for each (sentence, start, end, part of speech)."""
    tagged = {
        (sentence, start)
        for sentence, start, end, pos in spans
        if pos != "NOUN" or lexicon.has_ambiguous_number(sentence[start:end].lower())
    }
    documents = tag_texts(sorted({sentence for sentence, _ in tagged}), ENGLISH)
    all_tags = {(text, token.idx): token.tag_ for text, document in documents for token in document}
    tags = {span: all_tags.get(span, "") for span in tagged}
    return [
        EnglishSlot.from_span(sentence, start, end, pos, tags.get((sentence, start), ""))
        for sentence, start, end, pos in spans
    ]


@cache
def _analyze_form(word: str, pos: str, tag: str) -> tuple[str, str]:
    """Return the lemma and Penn tag of `word`. `tag` resolves ambiguous spellings."""
    tags = sorted(_FORMS[pos], key=lambda form: form != tag)
    for form in tags:
        for lemma in lemminflect.getLemma(word, pos):
            if word in lemminflect.getInflection(lemma, form):
                return lemma, form
    return word, tags[0]


@cache
def _parse_common_noun(candidate: str) -> str | None:
    """Return `candidate` in lower case, or None if it is not a common noun phrase."""
    text = strip_candidate(candidate)
    if len(text) < 2 or not _PHRASE.fullmatch(text):
        return None
    phrase = text.lower()
    words = phrase.split()
    # Models capitalize list items, so a capital alone does not make a name.
    if text != phrase and (text[1:] != phrase[1:] or not lexicon.is_common_noun(words[0])):
        return phrase if text.istitle() and lexicon.is_common_noun(phrase) else None
    if words[0] in _NO_PHRASE_START:
        return None
    if lexicon.is_common_noun(phrase):
        return phrase
    head = lexicon.split_at_head(phrase)[1]
    if head in STOP_WORDS and (not lexicon.is_common_noun(head) or head in {"out", "off", "down"}):
        return None
    return phrase if lexicon.is_common_noun(head) or lexicon.is_unknown(head) else None


def _inflect_number(phrase: str, to_plural: bool) -> str | None:
    before, head, after = lexicon.split_at_head(phrase)
    if not lexicon.is_common_noun(head) and not lexicon.is_unknown(head):
        return phrase + "s" if to_plural and not phrase.endswith("s") else phrase  # "set-up"
    form = lexicon.pluralize(head) if to_plural else lexicon.singularize(head)
    return form and before + form + after


_ENGLISH = inflect.engine()


@cache
def _get_article(phrase: str) -> str:
    return _ENGLISH.a(phrase).split()[0]
