"""Reading files that give substitutes for the targets of sentences."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conceptlab.data.table_reader import iter_rows
from conceptlab.data.text import clean_text, normalize_label
from conceptlab.errors import InputError

TargetSpan = tuple[str, int, int]


def find_covered_spans(sources: Sequence[Sequence[Path]]) -> set[TargetSpan]:
    """Return the targets that have an entry in the files of each of `sources`."""
    return set.intersection(*(set(read_entries(*paths)) for paths in sources))


def find_covered_sentences(sources: Sequence[Sequence[Path]]) -> set[str] | None:
    """Return the sentences that have a covered target, or None if there is no file."""
    return {span[0] for span in find_covered_spans(sources)} if sources else None


def read_entries(*paths: Path) -> dict[TargetSpan, list[str]]:
    """Return the substitutes of each (sentence, start, end), with offsets into the cleaned text."""
    columns = ["sentence", "start", "end", "substitutes"]
    rows = ((path, *row) for path in paths for row in iter_rows(path, columns))
    entries: dict[TargetSpan, list[str]] = {}
    for path, row_number, (sentence, start, end, substitutes) in rows:
        if isinstance(substitutes, dict):
            raise InputError(f"{path}, row {row_number}: `substitutes` must be a list of words.")
        span = parse_target_span(path, row_number, sentence, start, end)
        entries.setdefault(span, []).extend(parse_items(substitutes))
    return entries


def parse_target_span(
    path: Path, row_number: int, sentence: Any, *offsets: Any, clitics: bool = False
) -> TargetSpan:
    """Return a row's validated, cleaned target. `clitics` allows the "do" of "don't"."""
    try:
        start, end = (int(normalize_label(str(offset))) for offset in offsets)
    except ValueError:
        raise InputError(f"{path}, row {row_number}: `start` and `end` must be integers.") from None
    if not (isinstance(sentence, str) and _is_word(sentence, start, end, clitics)):
        raise InputError(
            f"{path}, row {row_number}: characters {start} to {end} are not a whole word of the "
            "sentence. `start` counts from 0, and `end` is one past the last letter."
        )
    return clean_span(sentence, start, end)


def _is_word(sentence: str, start: int, end: int, clitics: bool) -> bool:
    if not 0 <= start < end <= len(sentence):
        return False
    padded, word = f" {sentence} ", sentence[start:end]
    joined = padded[start].isalpha() or (padded[end + 1].isalpha() and not clitics)
    return word == word.strip() and not joined


def clean_span(sentence: str, start: int, end: int) -> TargetSpan:
    new_end = len(clean_text(sentence[:end]))
    return clean_text(sentence), new_end - len(clean_text(sentence[start:end])), new_end


def parse_items(cell: str | list[Any]) -> list[str]:
    """Return the items of a list, or of a cell such as `a, b`, `a; b` or `["a", "b"]`."""
    items = cell if isinstance(cell, list) else re.split(r"[,;|]", cell.strip("[] "))
    return [str(item).strip() for item in items if item]
