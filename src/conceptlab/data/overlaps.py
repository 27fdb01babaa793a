"""Overlap between texts, as wholes and sentence by sentence."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from conceptlab.data.near_copies import NearCopyIndex
from conceptlab.data.text import hash_text, normalize_text, split_words
from conceptlab.languages.english.segmentation import split_sentences

MIN_SENTENCE_WORDS = 3
MIN_CONTAINED_WORDS = 5
BOILERPLATE_FRACTION, BOILERPLATE_ROW_COUNT = 0.01, 5
_AFTER_PERIOD = re.compile(r"(?<=[.!?]) ")
HeldOutReaders = Mapping[str, Callable[[], Iterable[str]]]
"""For each drop cause, a function that reads its held-out texts from the start."""


class _PassageIndex:
    """Finds the added passages of `MIN_CONTAINED_WORDS` words or more that occur in a text."""

    def __init__(self) -> None:
        self._padded_passages: list[str] = []
        self._indices_by_prefix = defaultdict[int, list[int]](list)

    def add(self, words: list[str]) -> None:
        for prefix in _hash_ngrams(words[:MIN_CONTAINED_WORDS]):
            self._indices_by_prefix[prefix].append(len(self._padded_passages))
        self._padded_passages.append(_pad_words(words))

    def iter_matches(self, words: list[str]) -> Iterator[int]:
        padded = _pad_words(words)
        for prefix in self._indices_by_prefix.keys() & _hash_ngrams(words):
            indices = self._indices_by_prefix[prefix]
            yield from (index for index in indices if self._padded_passages[index] in padded)


class OverlapIndex:
    """Two texts overlap if one of them, or a sentence of it,

    - equals the other or one of its sentences, but for digits, or is a near-copy of it; or
    - has `MIN_CONTAINED_WORDS` words or more, and occurs anywhere in the other. This covers text
      that is segmented differently, such as a title joined to its body or a prompt's prefix.

    A sentence of a longer text counts from `MIN_SENTENCE_WORDS` words. The relation is symmetric,
    so the smaller collection can be the indexed one.
    """

    def __init__(self) -> None:
        self._near_copies, self._passages = NearCopyIndex(), _PassageIndex()
        self._text_indices: list[int] = []  # for each passage
        self._padded_texts: list[str] = []
        self._texts_by_key = defaultdict[str, list[int]](list)
        self._texts_by_ngram = defaultdict[int, list[int]](list)

    def add(self, *texts: str) -> None:
        for text in texts:
            text_index, passages = len(self._padded_texts), list_passages(text)
            self._padded_texts.append(_pad_words(passages[text]))
            for ngram in set(_hash_ngrams(passages[text])):
                self._texts_by_ngram[ngram].append(text_index)
            for passage, words in passages.items():
                self._texts_by_key[normalize_text(passage) or passage].append(text_index)
                self._near_copies.add(passage)
                self._text_indices.append(text_index)
                self._passages.add(words)

    def iter_matches(self, text: str) -> Iterator[int]:
        """Yield the index of each added text that overlaps `text`, possibly more than once."""
        passages = list_passages(text)
        for passage, words in passages.items():
            yield from self._texts_by_key.get(normalize_text(passage) or passage, ())
            yield from (self._text_indices[i] for i in self._near_copies.iter_matches(passage))
            padded = _pad_words(words)
            for prefix in _hash_ngrams(words[:MIN_CONTAINED_WORDS]):
                indices = self._texts_by_ngram.get(prefix, ())
                yield from (index for index in indices if padded in self._padded_texts[index])
        yield from (self._text_indices[i] for i in self._passages.iter_matches(passages[text]))

    def __contains__(self, text: str) -> bool:
        return next(self.iter_matches(text), None) is not None


def find_overlap_causes(texts: Sequence[str], readers: HeldOutReaders) -> dict[int, str]:
    """Return, by index in `texts`, the first cause whose held-out texts overlap that text."""
    index, causes = OverlapIndex(), dict[int, str]()
    index.add(*texts)
    for cause, read_texts in readers.items():
        for held_out_text in read_texts():
            for text_index in index.iter_matches(held_out_text):
                causes.setdefault(text_index, cause)
    return causes


def list_distinct_passages(texts: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(passage for text in texts for passage in list_passages(text))]


def find_containing_rows(texts: Iterable[str], passages: Iterable[str]) -> set[int]:
    """Return the indices of the `texts` that contain a passage of `MIN_CONTAINED_WORDS` or more.

    Boilerplate, such as a signature, does not count: it would drop a biased share of the rows, or
    all. It is a passage in more than `BOILERPLATE_FRACTION` of `texts`, and in more than
    `BOILERPLATE_ROW_COUNT`.
    """
    index, rows_by_passage, row_count = _PassageIndex(), defaultdict[int, list[int]](list), 0
    for passage in passages:
        index.add(split_words(passage))
    for row_count, text in enumerate(texts, start=1):
        for passage_index in index.iter_matches(split_words(text)):
            rows_by_passage[passage_index].append(row_count - 1)
    limit = max(BOILERPLATE_ROW_COUNT, BOILERPLATE_FRACTION * row_count)
    return {row for rows in rows_by_passage.values() if len(rows) <= limit for row in rows}


def get_fingerprint(text: str) -> str:
    return f"{hash_text(text, 0):016x}"


def list_passages(text: str) -> dict[str, list[str]]:
    """Return `text` and its sentences of `MIN_SENTENCE_WORDS` or more, each with its words.

    The segmenter can take a final period for an abbreviation's, as in "plan B. It". So the parts
    between periods are passages too, if they have `MIN_CONTAINED_WORDS` words or more.
    """
    passages = {text: split_words(text)}
    for parts, min_words in (
        (split_sentences(text), MIN_SENTENCE_WORDS),
        (_AFTER_PERIOD.split(text), MIN_CONTAINED_WORDS),
    ):
        for part in parts:
            if part not in passages and len(words := split_words(part)) >= min_words:
                passages[part] = words
    return passages


def _pad_words(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _hash_ngrams(words: list[str]) -> Iterator[int]:
    return map(hash, zip(*(words[n:] for n in range(MIN_CONTAINED_WORDS)), strict=False))
