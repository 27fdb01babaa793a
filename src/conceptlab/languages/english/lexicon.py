"""What WordNet and LemmInflect know about words."""

import os
import re
import warnings
from functools import cache
from typing import Any

import lemminflect
import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader
from wordfreq import zipf_frequency

from conceptlab.languages.resources import get_nltk_data_directory

WORDNET_POS = {"NOUN": "n", "VERB": "v", "ADJ": "a"}
_PREPOSITION = re.compile(r"[ -](?:of|in|at|for|on|to|with|by|de)[ -]")
# Plural in grammar, though dictionaries list them as their own lemma.
_PLURAL_LEMMAS = {"people", "police", "cattle", "clothes", "personnel", "folks", "thanks"}
_INVARIANT_NOUNS = {
    *("sheep", "fish", "deer", "aircraft", "spacecraft", "offspring", "series", "species", "means"),
    *("staff", "data", "media", "headquarters", "crossroads", "corps"),
}
MAX_PLURAL_ZIPF_GAP = 2.3  # "informations" is over 200 times rarer than "information"


class _WordNet(WordNetCorpusReader):
    def map_wn(self, version: str = "wordnet") -> None:
        """Skip the slow mapping between versions, which only other languages use."""

    def release_files(self) -> None:
        """NLTK opens them again on demand."""
        self._data_file_map: dict[str, Any] = {}
        self._key_count_file = self._key_synset_file = None


@cache
def load_wordnet() -> Any:
    directory = get_nltk_data_directory()
    nltk.data.path.append(str(directory))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        wordnet = _WordNet(str(directory / "corpora" / "wordnet"), None)
    # Forked processes would share each file's offset, and read each other's lines.
    os.register_at_fork(after_in_child=wordnet.release_files)
    return wordnet


@cache
def get_senses(lemma: str, pos: str = "NOUN") -> list[Any]:
    """Return the synsets that contain `lemma` case-sensitively, without named instances."""
    name = lemma.replace(" ", "_")
    return [
        synset
        for synset in load_wordnet().synsets(name, WORDNET_POS[pos])
        if name in synset.lemma_names() and not synset.instance_hypernyms()
    ]


def lemmatize_phrase(phrase: str, pos: str) -> str:
    """Return the lemma of a lower-case word, or of a phrase by its head word."""
    if pos == "NOUN":
        before, head, after = split_at_head(phrase)
        return before + singularize(head) + after
    head, space, rest = phrase.partition(" ")
    lemmas = lemminflect.getAllLemmas(head, pos).get(pos, ())
    return str(head if head in lemmas or not lemmas else lemmas[0]) + space + rest


def split_at_head(phrase: str) -> tuple[str, str, str]:
    """Split at the word that takes the plural: ("", "point", " of view")."""
    preposition = _PREPOSITION.search(phrase)
    end = preposition.start() if preposition else len(phrase)
    start = max(phrase.rfind(" ", 0, end), phrase.rfind("-", 0, end)) + 1
    return phrase[:start], phrase[start:end], phrase[end:]


@cache
def singularize(word: str) -> str:
    """Return the lemma of the lower-case noun `word`."""
    listed = lemminflect.getAllLemmas(word, "NOUN").get("NOUN", ())
    if listed:
        # "leaves" lists "leave" first, but the irregular reading is the usual one.
        irregular = [
            lemma for lemma in listed if lemma.endswith(("f", "fe")) and word[-3:] == "ves"
        ]
        return str((irregular or listed)[0])
    if len(word) <= 3 or get_senses(word):
        return word
    base = load_wordnet().morphy(word, "n")
    if base:
        return str(base)
    return str(lemminflect.getLemma(word, "NOUN")[0]) if word.endswith("s") else word


def is_plural(word: str) -> bool:
    return word in _PLURAL_LEMMAS or singularize(word) != word


def has_ambiguous_number(word: str) -> bool:
    """Return whether only its context tells the number of `word`: "means", "series", "sheep"."""
    is_own_lemma = word.endswith("s") and not word.endswith("ss") and bool(get_senses(word))
    return is_own_lemma or word in _INVARIANT_NOUNS


@cache
def pluralize(word: str) -> str | None:
    """Return the plural of `word`, or None if people do not use one."""
    if is_plural(word) or word in _INVARIANT_NOUNS:
        return word
    forms = lemminflect.getAllInflections(word, "NOUN").get("NNS")
    # Mass nouns list their bare form too, but only a marked form agrees with a plural verb.
    marked = [form for form in forms or lemminflect.getInflection(word, "NNS") if form != word]
    minimum = zipf_frequency(word, "en") - MAX_PLURAL_ZIPF_GAP
    return next((str(f) for f in marked if zipf_frequency(f, "en") > max(0, minimum)), None)


@cache
def is_common_noun(phrase: str) -> bool:
    return bool(get_senses(phrase) or get_senses(singularize(phrase)))


@cache
def is_unknown(word: str) -> bool:
    """Return whether no dictionary lists `word` under any part of speech."""
    return not (load_wordnet().synsets(word) or lemminflect.getAllLemmas(word))
