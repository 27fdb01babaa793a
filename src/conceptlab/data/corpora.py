"""Sentence selection: splits that neither leak nor depend on the training size.

Test, then validation, take document groups from the start of the seeded order. Training takes them
from its end, so that two domains with the same documents rarely need to exclude any sentence.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from conceptlab.config.data import SPLITS, Sentences, Split
from conceptlab.data.documents import DocumentGroups
from conceptlab.data.near_copies import NearCopyIndex
from conceptlab.data.overlaps import (
    HeldOutReaders,
    OverlapIndex,
    find_overlap_causes,
    get_fingerprint,
)
from conceptlab.data.text import normalize_text
from conceptlab.errors import InputError
from conceptlab.languages.identification import matches_language
from conceptlab.languages.registry import get_language

# A held-out split is spread over 5% of the groups. In a small corpus, it gets more than that.
SPREAD_FRACTION, MIN_SPREAD_GROUPS = 0.05, 25
MAX_SPREAD_FRACTION = {"test": 1 / 6, "validation": 1 / 10}
MAX_CONSECUTIVE_DROPS = 100_000
MIN_SPARE_CANDIDATES, MAX_BATCH_SIZE = 1000, 10_000
NOT_COVERED = "not covered by the concept file"
OTHER_DOMAIN = "held out in another domain"
Exclusions = dict[str, list[str]]
"""For each drop cause, the fingerprints of the training sentences to exclude."""


class Selected(NamedTuple):
    sentence: str
    split: Split
    document: str


class SentenceSelector:
    """Selects `held_out`, the test and validation sentences, when it is constructed."""

    def __init__(self, groups: DocumentGroups, sizes: Sentences) -> None:
        self.drop_counts = Counter[str]()
        self.held_out: list[Selected] = []
        self._groups, self._sizes = groups, sizes
        self._seen: set[str] = set()
        self._held_out_index = OverlapIndex()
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
        if not matches_language(sentence, self._groups.language):
            return f"not {get_language(self._groups.language).name}"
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
    groups: DocumentGroups, sizes: Sentences, excluded: Mapping[str, Collection[str]] | None = None
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the columns `sentence`, `split` and `document`, and the drop counts by cause.

    `excluded` are the domain's `Exclusions`, from `find_overlaps`.
    """
    selector, excluded = SentenceSelector(groups, sizes), excluded or {}
    fingerprints = {each for values in excluded.values() for each in values}
    allowed = (
        r for r in selector.iter_training() if get_fingerprint(r.sentence) not in fingerprints
    )
    rows = [*islice(allowed, sizes.train), *selector.held_out]
    table = pd.DataFrame(
        sorted(rows, key=lambda r: SPLITS.index(r.split)), columns=Selected._fields
    )
    counts = selector.drop_counts + Counter({c: len(values) for c, values in excluded.items()})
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
            f"Add {get_language(groups.language).name} text, set `language` to that of the corpus, "
            "or lower the sizes under `sentences`."
        )
    return table, dict(counts)


def find_overlaps(
    domains: Sequence[DocumentGroups], sizes: Sentences, readers: HeldOutReaders | None = None
) -> list[Exclusions]:
    """Return each domain's training sentences that overlap a held-out text of any domain, or of
    `readers`. A sentence gets the first cause that applies, in that order.

    Training candidates are indexed in batches, until each domain has enough. Held-out texts are
    streamed once per batch, so memory does not depend on their number.
    """
    selectors = [SentenceSelector(groups, sizes) for groups in domains]
    held_out = [row.sentence for selector in selectors for row in selector.held_out]
    all_readers = {OTHER_DOMAIN: lambda: held_out, **(readers or {})}
    streams = [(row.sentence for row in selector.iter_training()) for selector in selectors]
    exclusions: list[Exclusions] = [{} for _ in domains]
    needed_counts = dict.fromkeys(range(len(domains)), sizes.train)
    batch_size = min(sizes.train + MIN_SPARE_CANDIDATES, MAX_BATCH_SIZE)
    while candidates := [(d, s) for d in needed_counts for s in islice(streams[d], batch_size)]:
        causes = find_overlap_causes([sentence for _, sentence in candidates], all_readers)
        for index, (domain, sentence) in enumerate(candidates):
            if needed_counts[domain] and index in causes:
                exclusions[domain].setdefault(causes[index], []).append(get_fingerprint(sentence))
            elif needed_counts[domain]:
                needed_counts[domain] -= 1
        needed_counts = {domain: count for domain, count in needed_counts.items() if count}
    return exclusions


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
