"""Counts of dropped targets, members and file entries, by cause."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal

MAX_EXAMPLES = 5
ATTRIBUTE = "rejected"
"""The key of the records in `DataFrame.attrs`, which Parquet files keep."""
SOURCE_FAILURE = "the source has no usable answer"
MISSED_TARGET = "in the file, but not a target of the tagger"
MISSING_ENTRY = "the file has no entry for it"
UNCOVERED_CAUSES = (MISSED_TARGET, MISSING_ENTRY)
"""These targets are in no table of sets, and count against the coverage."""

Item = Literal["target", "member", "entry", "text"]


class Rejections:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Item, str]] = Counter()
        self._examples: dict[tuple[Item, str], list[str]] = {}

    def add(self, item: Item, cause: str, example: str) -> None:
        self._add_examples((item, cause), 1, [example])

    def add_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add what another instance's `list_records` returned."""
        for each in records:
            self._add_examples((each["item"], each["cause"]), each["dropped"], each["examples"])

    def _add_examples(self, key: tuple[Item, str], count: int, examples: Iterable[str]) -> None:
        self._counts[key] += count
        kept = self._examples.setdefault(key, [])
        for example in examples:
            if len(kept) < MAX_EXAMPLES and example not in kept:
                kept.append(example)

    def get_count(self, item: Item, cause: str) -> int:
        return self._counts[item, cause]

    def list_records(self) -> list[dict[str, Any]]:
        return [
            {
                "item": item,
                "cause": cause,
                "dropped": count,
                "examples": self._examples[item, cause],
            }
            for (item, cause), count in sorted(self._counts.items())
        ]
