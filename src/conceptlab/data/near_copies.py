"""Near-copy detection: MinHash finds candidates, and word-level edit distance decides."""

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

    def __init__(self) -> None:
        self._index = RMinHashLSH(0.5, PERMUTATION_COUNT, BAND_COUNT)
        self._texts: list[list[str]] = []
        self._letters: set[str] = set()  # punctuation can also split or join words

    def add(self, *texts: str) -> None:
        for text in texts:
            words = split_words(text) or [text]
            self._index.insert(len(self._texts), _compute_signature(words))
            self._texts.append(words)
            self._letters.add("".join(words))

    def __contains__(self, text: str) -> bool:
        words = split_words(text) or [text]
        return "".join(words) in self._letters or any(
            _is_near_copy(words, self._texts[index])
            for index in self._index.query(_compute_signature(words))
        )


def _compute_signature(words: list[str]) -> RMinHash:
    signature = RMinHash(PERMUTATION_COUNT, 0)
    signature.update(words)
    return signature


def _is_near_copy(first: list[str], second: list[str]) -> bool:
    length = max(len(first), len(second))
    limit = max(length // WORDS_PER_EDIT, int(length >= MIN_WORDS_FOR_AN_EDIT))
    return Levenshtein.distance(first, second, score_cutoff=limit) <= limit
