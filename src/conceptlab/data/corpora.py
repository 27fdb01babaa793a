"""Sentence selection: splits that neither leak nor depend on the training size.

Test, then validation, take document groups from the start of the seeded order. Training takes them
from its end, so that two domains with the same documents rarely need to exclude any sentence.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice
from operator import itemgetter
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
from conceptlab.data.whole_texts import (
    LAYOUT_COLUMNS,
    LocatedSentence,
    WholeText,
    find_boilerplate,
    list_compared_sentences,
    serialize_messages,
)
from conceptlab.errors import InputError
from conceptlab.languages.identification import matches_language
from conceptlab.languages.registry import get_language

# A held-out split is spread over 5% of the groups. In a small corpus, it gets more than that.
SPREAD_FRACTION, MIN_SPREAD_GROUPS = 0.05, 25
MAX_SPREAD_FRACTION = {"test": 1 / 6, "validation": 1 / 10}
MAX_CONSECUTIVE_DROPS = 100_000
MIN_SPARE_CANDIDATES, MAX_BATCH_SIZE = 1000, 10_000
BOILERPLATE_SAMPLE_SIZE = 2000
NOT_COVERED = "not covered by the concept file"
OTHER_DOMAIN = "held out in another domain"
Exclusions = dict[str, list[str]]
"""For each drop cause, the fingerprints of the training sentences to exclude."""


class Selected(NamedTuple):
    """A sentence, or a whole text."""

    text: str
    """The sentence, or the text's messages as JSON."""
    split: Split
    document: str
    compared: Sequence[str]
    """The sentences by which it can overlap another text."""
    rows: Sequence[LocatedSentence] = ()
    """The sentences of a whole text that may have targets."""


class SentenceSelector:
    """Selects `held_out`, the test and validation texts, when it is constructed."""

    def __init__(self, groups: DocumentGroups, sizes: Sentences) -> None:
        self.drop_counts = Counter[str]()
        self.held_out: list[Selected] = []
        self._groups, self._sizes = groups, sizes
        self._seen: set[str] = set()
        self._held_out_index = OverlapIndex()
        self._next_rank = self._consecutive_drops = 0
        for split in ("test", "validation"):
            for row in islice(self._iter_held_out(split), sizes.get_size(split)):
                self._held_out_index.add(*row.compared)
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
        name = self._groups.get_name(rank)
        if self._groups.unit != "sentence":
            yield from self._iter_whole_texts(rank, split, name)
            return
        for sentence in self._groups.iter_sentences(rank):
            cause = self._find_drop_cause(sentence)
            if not cause and sentence in self._held_out_index:
                cause = "near-copy of a held-out sentence"
            if self._count_outcome(cause):
                self._seen.add(normalize_text(sentence))
                yield Selected(sentence, split, name, [sentence])

    def _iter_whole_texts(self, rank: int, split: Split, name: str) -> Iterator[Selected]:
        unit, max_words = self._groups.unit, self._groups.max_words
        for text in self._groups.iter_whole_texts(rank):
            compared = list_compared_sentences(text, self._boilerplate)
            rows, causes = self._select_rows(text)
            cause = None
            if text.is_truncated and not text.sentences:
                cause = f"{unit} with nothing to score within max_words={max_words}"
            elif not causes and not rows:
                cause = f"{unit} without prose" + " of the assistant" * (unit == "conversation")
            elif not rows:
                cause = f"{unit} without a usable sentence: {Counter(causes).most_common(1)[0][0]}"
            elif any(sentence in self._held_out_index for sentence in compared):
                cause = f"{unit} that shares a sentence with a held-out one"
            if self._count_outcome(cause):
                self._seen.update(normalize_text(row.sentence) for row in rows)
                self.drop_counts.update(f"sentence kept without targets: {c}" for c in causes)
                if text.is_truncated:
                    self.drop_counts[f"end of a {unit} past max_words={max_words}"] += 1
                yield Selected(serialize_messages(text.messages), split, name, compared, rows)

    @cached_property
    def _boilerplate(self) -> set[str]:
        # The sample has one text of each group, whose own texts may repeat each other.
        ranks = range(min(len(self._groups), BOILERPLATE_SAMPLE_SIZE))
        return find_boilerplate(next(self._groups.iter_whole_texts(rank)) for rank in ranks)

    def _select_rows(self, text: WholeText) -> tuple[list[LocatedSentence], list[str]]:
        """Return the sentences that may have targets, and a cause for each other eligible one."""
        rows: dict[str, LocatedSentence] = {}
        causes = []
        for each in (each for each in text.sentences if each.is_eligible):
            key = normalize_text(each.sentence)
            if key in self._boilerplate:
                causes.append("boilerplate")
            elif cause := "duplicate" if key in rows else self._find_drop_cause(each.sentence):
                causes.append(cause)
            else:
                rows[key] = each
        return [*rows.values()], causes

    def _count_outcome(self, drop_cause: str | None) -> bool:
        """Return whether the candidate is selected."""
        if drop_cause:
            self.drop_counts[drop_cause] += 1
            self._consecutive_drops += not drop_cause.endswith(NOT_COVERED)
        else:
            self._consecutive_drops = 0
        return not drop_cause

    def _find_drop_cause(self, sentence: str) -> str | None:
        if self._groups.covered is not None and sentence not in self._groups.covered:
            return NOT_COVERED
        if not self._sizes.min_words <= len(sentence.split()) <= self._sizes.max_words:
            return "too short or too long"
        if not matches_language(sentence, self._groups.language):
            return f"not {get_language(self._groups.language).name}"
        return "duplicate" if normalize_text(sentence) in self._seen else None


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

    Whole texts have the further columns of `data/whole_texts.py`. `excluded` are the domain's
    `Exclusions`, from `find_overlaps`.
    """
    selector, excluded = SentenceSelector(groups, sizes), excluded or {}
    fingerprints = {each for values in excluded.values() for each in values}
    allowed = (r for r in selector.iter_training() if get_fingerprint(r.text) not in fingerprints)
    rows = [*islice(allowed, sizes.train), *selector.held_out]
    counts = selector.drop_counts + Counter({c: len(values) for c, values in excluded.items()})
    shortfalls = [
        f"{count} {split} {groups.unit}s of the {sizes.get_size(split)} needed"
        for split in SPLITS
        if (count := sum(row.split == split for row in rows)) < sizes.get_size(split)
    ]
    if shortfalls:
        dropped = "".join(f"; {cause}: {count}" for cause, count in counts.items())
        raise InputError(
            f"The corpus gives only {' and '.join(shortfalls)} ({groups.document_count} documents "
            f"in {len(groups)} groups, each of which stays in one split{dropped}). "
            f"Add {get_language(groups.language).name} text, set `language` to that of the corpus, "
            "or lower the sizes under `sentences`."
        )
    return _build_table(sorted(rows, key=lambda r: SPLITS.index(r.split))), dict(counts)


def _build_table(texts: Sequence[Selected]) -> pd.DataFrame:
    columns = ["sentence", "split", "document"]
    if not texts[0].rows:
        return pd.DataFrame([text[:3] for text in texts], columns=columns)
    rows = []
    for text, split, document, _, sentences in texts:
        text_id = get_fingerprint(text)
        for index, (sentence, *layout, _) in enumerate(sentences):
            rows.append((sentence, split, document, text_id, *layout, None if index else text))
    return pd.DataFrame(rows, columns=[*columns, *LAYOUT_COLUMNS, "messages"])


def find_overlaps(
    domains: Sequence[DocumentGroups], sizes: Sentences, readers: HeldOutReaders | None = None
) -> list[Exclusions]:
    """Return each domain's training sentences that overlap a held-out text of any domain, or of
    `readers`. A sentence gets the first cause that applies, in that order.

    Training candidates are indexed in batches, until each domain has enough. Held-out texts are
    streamed once per batch, so memory does not depend on their number.
    """
    selectors = [SentenceSelector(groups, sizes) for groups in domains]
    held_out = [s for selector in selectors for row in selector.held_out for s in row.compared]
    all_readers = {OTHER_DOMAIN: lambda: held_out, **(readers or {})}
    streams = [selector.iter_training() for selector in selectors]
    exclusions: list[Exclusions] = [{} for _ in domains]
    needed_counts = dict.fromkeys(range(len(domains)), sizes.train)
    batch_size = min(sizes.train + MIN_SPARE_CANDIDATES, MAX_BATCH_SIZE)
    while candidates := [(d, s) for d in needed_counts for s in islice(streams[d], batch_size)]:
        causes = _find_text_causes([row for _, row in candidates], all_readers)
        for index, (domain, row) in enumerate(candidates):
            if needed_counts[domain] and index in causes:
                exclusions[domain].setdefault(causes[index], []).append(get_fingerprint(row.text))
            elif needed_counts[domain]:
                needed_counts[domain] -= 1
        needed_counts = {domain: count for domain, count in needed_counts.items() if count}
    return exclusions


def _find_text_causes(texts: Sequence[Selected], readers: HeldOutReaders) -> dict[int, str]:
    """Return, by index in `texts`, the first cause that applies to any sentence of that text."""
    owners = [index for index, text in enumerate(texts) for _ in text.compared]
    sentences = [sentence for text in texts for sentence in text.compared]
    causes: dict[int, str] = {}
    for index, cause in find_overlap_causes(sentences, readers).items():  # in the readers' order
        causes.setdefault(owners[index], cause)
    return causes


def combine_domains(domains: Sequence[pd.DataFrame], sizes: Sentences) -> pd.DataFrame:
    """Return equal fractions of each domain's splits, taken in turn and without repeats.

    A whole text is taken with all its rows.
    """
    rows = pd.concat(domains, ignore_index=True)
    sentences = rows.sentence.tolist()
    seen: set[str] = set()
    held_out = NearCopyIndex()

    def iter_new(pool: pd.DataFrame) -> Iterator[list[int]]:
        keys = pool.text_id.fillna(pool.sentence) if "text_id" in pool else pool.sentence
        for _, group in groupby(keys.items(), key=itemgetter(1)):
            indices = [index for index, _ in group]
            key = normalize_text(" ".join(sentences[index] for index in indices))
            if key not in seen and not any(sentences[index] in held_out for index in indices):
                seen.add(key)
                yield indices

    selected: list[int] = []
    for split in reversed(SPLITS):
        pools, size = rows[rows.split == split].groupby("domain"), sizes.get_size(split)
        texts = [*islice(_interleave(iter_new(pool) for _, pool in pools), size)]
        if len(texts) < size:
            raise InputError(
                f"`combined` needs {size} {split} sentences, but its domains have only "
                f"{len(texts)} that are in no other split. Set `combined: false`."
            )
        indices = [*chain(*texts)]
        selected += indices
        if split != "train":
            held_out.add(*rows.sentence[indices])
    return rows.loc[selected].reset_index(drop=True)
