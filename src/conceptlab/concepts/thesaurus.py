"""A user's terms with their substitutes, and where the terms occur."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from conceptlab.concepts.set_files import (
    Substitutes,
    iter_weighted_rows,
    merge_substitutes,
    read_cached,
)
from conceptlab.data.text import clean_text
from conceptlab.errors import InputError

MAX_ACRONYM_LENGTH = 4
# A hyphenated word is one token, so that "insulin" does not match in "non-insulin".
_TOKEN = re.compile(r"\w+(?:[-\u2010\u2011]\w+)*|\S")


class Thesaurus:
    """Terms match in any case. Short acronyms match only as written, so "ALL" is not "all"."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.entries: dict[str, Substitutes] = {}
        for location, (word,), substitutes in iter_weighted_rows(paths, ["word"], [";|", ","]):
            if not (isinstance(word, str) and (term := clean_text(word))):
                raise InputError(f"{location}: `word` is {word!r}, expected one term.")
            is_acronym = term.isupper() and len(term) <= MAX_ACRONYM_LENGTH
            known = self.entries.setdefault(term if is_acronym else _normalize_term(term), {})
            cleaned = {clean_text(each): weight for each, weight in substitutes.items()}
            merge_substitutes(known, cleaned, location)
        self._max_token_count = max((len(_TOKEN.findall(t)) for t in self.entries), default=0)

    def find_term(self, text: str) -> str | None:
        """Return the key of `entries` that `text` matches."""
        return next((key for key in (text, _normalize_term(text)) if key in self.entries), None)

    def iter_spans(self, sentence: str) -> Iterator[tuple[int, int]]:
        """Yield the offsets of every occurrence of a term, overlapping ones included."""
        tokens = [*_TOKEN.finditer(sentence)]
        for index, first in enumerate(tokens):
            for last in tokens[index : index + self._max_token_count]:
                if self.find_term(sentence[first.start() : last.end()]):
                    yield first.start(), last.end()

    def list_unmatched_terms(self, words: Iterable[str]) -> list[str]:
        matched = {*map(self.find_term, words)}
        return [term for term in self.entries if term not in matched]


def load_thesaurus(paths: Sequence[Path]) -> Thesaurus:
    return read_cached(Thesaurus, paths)


def _normalize_term(text: str) -> str:
    return " ".join(text.replace("’", "'").casefold().split())
