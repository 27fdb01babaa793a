"""The counts of an annotation, which add up over batches and shards."""

import json
from dataclasses import dataclass, field
from typing import Self

from conceptlab.concepts.rejections import SOURCE_FAILURE, Rejections
from conceptlab.errors import InputError

OTHER_LANGUAGE = "a sentence in another language"
_COUNT_NAMES = ("row_count", "sentence_count", "target_count", "set_count")


@dataclass
class Summary:
    """Except in `set_count`, a sentence that a batch repeats counts once."""

    row_count: int = 0
    sentence_count: int = 0
    target_count: int = 0
    set_count: int = 0
    rejections: Rejections = field(default_factory=Rejections)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        values = json.loads(text)
        summary = cls(*(values[name] for name in _COUNT_NAMES))
        summary.rejections.add_records(values["rejected"])
        return summary

    def to_json(self) -> str:
        counts = {name: getattr(self, name) for name in _COUNT_NAMES}
        return json.dumps(counts | {"rejected": self.rejections.list_records()})

    def add(self, other: Summary) -> None:
        for name in _COUNT_NAMES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.rejections.add_records(other.rejections.list_records())

    def check_failures(self, max_failed_share: float) -> None:
        count = self.rejections.get_count("target", SOURCE_FAILURE)
        if count > max_failed_share * self.target_count:
            raise InputError(
                f"The source has no usable answer for {count} of {self.target_count} targets, more "
                f"than max_failed_share={max_failed_share} allows."
            )

    def describe_missing_sets(self, language: str) -> str | None:
        """Return a warning if most sentences are in another language, or if no row has a set."""
        count = self.rejections.get_count("text", OTHER_LANGUAGE)
        if 2 * count > self.sentence_count:
            return (
                f"{count} of {self.sentence_count} sentences are not in language={language!r}, so "
                "the tagger finds no targets in them. Pass their code as `language`."
            )
        if self.row_count and not self.set_count:
            return (
                f"None of {self.row_count} rows has a concept set. Targets are in a text, a "
                "completion, or the messages with role='assistant'."
            )
        return None
