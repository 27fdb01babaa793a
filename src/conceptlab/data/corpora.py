"""Sentence selection: splits that neither leak nor depend on the training size.

Test, then validation, take document groups from the start of the seeded order. Training takes them
from its end, so that two domains with the same documents rarely need to exclude any sentence.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from conceptlab.config.data import SPLITS, Sentences, Split
from conceptlab.data.documents import DocumentGroups
from conceptlab.data.language import is_english
from conceptlab.data.near_copies import NearCopyIndex
from conceptlab.data.text import hash_text, normalize_text
from conceptlab.errors import InputError

# A held-out split is spread over 5% of the groups. In a small corpus, it gets more than that.
SPREAD_FRACTION, MIN_SPREAD_GROUPS = 0.05, 25
MAX_SPREAD_FRACTION = {"test": 1 / 6, "validation": 1 / 10}
MAX_CONSECUTIVE_DROPS = 100_000
NOT_COVERED = "not covered by the concept file"


class Selected(NamedTuple):
    sentence: str
    split: Split
    document: str


def get_fingerprint(sentence: str) -> str:
    return f"{hash_text(sentence, 0):016x}"


class SentenceSelector:
    """Selects `held_out`, the test and validation sentences, when it is constructed."""

    def __init__(self, groups: DocumentGroups, sizes: Sentences) -> None:
        self.drop_counts = Counter[str]()
        self.held_out: list[Selected] = []
        self._groups, self._sizes = groups, sizes
        self._seen: set[str] = set()
        self._held_out_index = NearCopyIndex()
        self._next_rank = self._consecutive_drops = 0
        for split in ("test", "validation"):
            for row in islice(self._iter_held_out(split), sizes.get_size(split)):
                self._held_out_index.add(row.sentence)
                self.held_out.append(row)

    def iter_training(self) -> Iterator[Selected]:
        """Yield the training sentences, in an order that no size but the held-out ones affects."""
        ranks = reversed(range(self._next_rank, len(self._groups)))
        return _interleave(self._iter_group(rank, "train") for rank in ranks)

    def _iter_held_out(self, split: Split) -> Iterator[Selected]:
        def claim_groups() -> Iterator[Iterator[Selected]]:
            while self._next_rank < len(self._groups):
                self._next_rank += 1
                yield self._iter_group(self._next_rank - 1, split)

        count = len(self._groups)
        minimum = min(MIN_SPREAD_GROUPS, count * MAX_SPREAD_FRACTION[split])
        groups = claim_groups()
        yield from _interleave(groups, int(max(1, minimum, count * SPREAD_FRACTION)))
        for group in groups:
            yield from group

    def _iter_group(self, rank: int, split: Split) -> Iterator[Selected]:
        if self._consecutive_drops > MAX_CONSECUTIVE_DROPS:
            return
        for sentence in self._groups.iter_sentences(rank):
            if cause := self._find_drop_cause(sentence):
                self.drop_counts[cause] += 1
                self._consecutive_drops += cause != NOT_COVERED
            else:
                self._seen.add(normalize_text(sentence))
                self._consecutive_drops = 0
                yield Selected(sentence, split, self._groups.get_name(rank))

    def _find_drop_cause(self, sentence: str) -> str | None:
        if self._groups.covered is not None and sentence not in self._groups.covered:
            return NOT_COVERED
        if not self._sizes.min_words <= len(sentence.split()) <= self._sizes.max_words:
            return "too short or too long"
        if not is_english(sentence):
            return "not English"
        if normalize_text(sentence) in self._seen:
            return "duplicate"
        return "near-copy of a held-out sentence" if sentence in self._held_out_index else None


def _interleave[Item](
    iterators: Iterable[Iterator[Item]], limit: int | None = None
) -> Iterator[Item]:
    """Yield one item of each of the first `limit` non-empty `iterators` in turn, lazily."""
    active: deque[Iterator[Item]] = deque()
    for iterator in iterators:
        for item in islice(iterator, 1):
            yield item
            active.append(iterator)
        if len(active) == limit:
            break
    while active:
        iterator = active.popleft()
        for item in islice(iterator, 1):
            yield item
            active.append(iterator)


def select_sentences(
    groups: DocumentGroups, sizes: Sentences, excluded: Collection[str] = ()
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the columns `sentence`, `split` and `document`, and the drop counts by cause.

    `excluded` are the fingerprints of sentences to keep out of training, from `find_overlaps`.
    """
    selector, fingerprints = SentenceSelector(groups, sizes), set(excluded)
    allowed = (
        r for r in selector.iter_training() if get_fingerprint(r.sentence) not in fingerprints
    )
    rows = [*islice(allowed, sizes.train), *selector.held_out]
    table = pd.DataFrame(
        sorted(rows, key=lambda r: SPLITS.index(r.split)), columns=Selected._fields
    )
    counts = selector.drop_counts + Counter({"held out in another domain": len(fingerprints)})
    shortfalls = [
        f"{count} {split} sentences of the {sizes.get_size(split)} needed"
        for split in SPLITS
        if (count := (table.split == split).sum()) < sizes.get_size(split)
    ]
    if shortfalls:
        dropped = "".join(f"; {cause}: {count}" for cause, count in counts.items())
        raise InputError(
            f"The corpus gives only {' and '.join(shortfalls)} ({groups.document_count} documents "
            f"in {len(groups)} groups, each of which stays in one split{dropped}). "
            "Add English text, or lower the sizes under `sentences`."
        )
    return table, dict(counts)


def find_overlaps(domains: Sequence[DocumentGroups], sizes: Sentences) -> list[list[str]]:
    """Return, for each domain, the training sentences that another holds out, as fingerprints."""
    selectors = [SentenceSelector(groups, sizes) for groups in domains]
    held_out = [row.sentence for selector in selectors for row in selector.held_out]
    index, keys = NearCopyIndex(), {*map(normalize_text, held_out)}
    index.add(*held_out)
    overlaps: list[list[str]] = [[] for _ in selectors]
    for selector, excluded in zip(selectors, overlaps, strict=True):
        for count, row in enumerate(selector.iter_training(), start=1):
            if normalize_text(row.sentence) in keys or row.sentence in index:
                excluded.append(get_fingerprint(row.sentence))
            elif count - len(excluded) == sizes.train:
                break
    return overlaps


def combine_domains(domains: Sequence[pd.DataFrame], sizes: Sentences) -> pd.DataFrame:
    """Return equal fractions of each domain's splits, taken in turn and without repeats."""
    sentences = pd.concat(domains, ignore_index=True)
    seen: set[str] = set()
    held_out = NearCopyIndex()

    def iter_new(texts: pd.Series[str]) -> Iterator[int]:
        for index, text in texts.items():
            if normalize_text(text) not in seen and text not in held_out:
                seen.add(normalize_text(text))
                yield index

    selected: list[int] = []
    for split in reversed(SPLITS):
        pools = sentences[sentences.split == split].groupby("domain").sentence
        size = sizes.get_size(split)
        indices = [*islice(_interleave(iter_new(texts) for _, texts in pools), size)]
        if len(indices) < size:
            raise InputError(
                f"`combined` needs {size} {split} sentences, but its domains have only "
                f"{len(indices)} that are in no other split. Set `combined: false`."
            )
        selected += indices
        if split != "train":
            held_out.add(*sentences.sentence[indices])
    return sentences.loc[selected].reset_index(drop=True)
