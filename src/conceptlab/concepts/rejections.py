"""Counts of dropped targets, members and file entries, by cause."""

from collections import Counter
from typing import Any, Literal

MAX_EXAMPLES = 5
ATTRIBUTE = "rejected"
"""The key of the records in `DataFrame.attrs`, which Parquet files keep."""
MISSED_TARGET = "in the file, but not a target of the tagger"
MISSING_ENTRY = "the file has no entry for it"
UNCOVERED_CAUSES = (MISSED_TARGET, MISSING_ENTRY)
"""These targets are in no table of sets, and count against the coverage."""

Item = Literal["target", "member", "entry"]


class Rejections:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Item, str]] = Counter()
        self._examples: dict[tuple[Item, str], list[str]] = {}

    def add(self, item: Item, cause: str, example: str) -> None:
        self._counts[item, cause] += 1
        examples = self._examples.setdefault((item, cause), [])
        if len(examples) < MAX_EXAMPLES and example not in examples:
            examples.append(example)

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
