"""Word frequencies, for the languages that have no WordNet to list their words."""

from functools import cache

from wordfreq import get_frequency_dict

from conceptlab.files import read_json
from conceptlab.languages.registry import get_language
from conceptlab.languages.resources import get_tagger_directory

MIN_FREQUENCY = 1e-7  # rarer entries are mostly names and typos


def get_frequency(word: str, language: str) -> float:
    frequencies = get_frequency_dict(get_language(language).frequency_code or language)
    return frequencies.get(word.casefold(), 0.0)


@cache
def sort_by_frequency(language: str) -> list[tuple[float, str]]:
    """Return lower-case word forms with their frequencies, in ascending order.

    The spellings are the tagger's, since wordfreq stores case-folded ones, such as "strasse".
    """
    strings = read_json(get_tagger_directory(language) / "vocab" / "strings.json")
    words = {text.lower() for text in strings if text.isalpha() and len(text) > 2}
    words -= {word.casefold() for word in words if word.casefold() != word}
    pairs = ((get_frequency(word, language), word) for word in words)
    return sorted(pair for pair in pairs if pair[0] >= MIN_FREQUENCY)
