"""Near-copy detection: MinHash finds candidates, and word-level edit distance decides."""

from collections import defaultdict
from collections.abc import Iterator

from rapidfuzz.distance import Levenshtein
from rensa import RMinHash, RMinHashLSH

from conceptlab.data.text import split_words

WORDS_PER_EDIT = 5
MIN_WORDS_FOR_AN_EDIT = 4
# The least similar near-copies have a Jaccard index of 0.6, and collide with probability 0.999.
PERMUTATION_COUNT, BAND_COUNT = 256, 64


class NearCopyIndex:
    """`text in index` holds if, but for case and punctuation, it differs from an added text in at
    most one word of five, or in one of four.
    """

    def __init__(self, *texts: str) -> None:
        self._index = RMinHashLSH(0.5, PERMUTATION_COUNT, BAND_COUNT)
        self._texts: list[list[str]] = []
        # Keyed without spaces, since punctuation can also split or join words.
        self._indices_by_letters = defaultdict[str, list[int]](list)
        self.add(*texts)

    def add(self, *texts: str) -> None:
        for text in texts:
            words = split_words(text) or [text]
            self._index.insert(len(self._texts), _compute_signature(words))
            self._indices_by_letters["".join(words)].append(len(self._texts))
            self._texts.append(words)

    def iter_matches(self, text: str) -> Iterator[int]:
        """Yield the index of each added near-copy of `text`, possibly more than once."""
        words = split_words(text) or [text]
        yield from self._indices_by_letters.get("".join(words), ())
        for index in self._index.query(_compute_signature(words)):
            if _is_near_copy(words, self._texts[index]):
                yield index

    def __contains__(self, text: str) -> bool:
        return next(self.iter_matches(text), None) is not None


def _compute_signature(words: list[str]) -> RMinHash:
    signature = RMinHash(PERMUTATION_COUNT, 0)
    signature.update(words)
    return signature


def _is_near_copy(first: list[str], second: list[str]) -> bool:
    length = max(len(first), len(second))
    limit = max(length // WORDS_PER_EDIT, int(length >= MIN_WORDS_FOR_AN_EDIT))
    return Levenshtein.distance(first, second, score_cutoff=limit) <= limit
