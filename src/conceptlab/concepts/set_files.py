"""Reading files that give substitutes for the targets of sentences."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from conceptlab.concepts.proposals import Proposal, validate_weight
from conceptlab.data.table_reader import iter_rows
from conceptlab.data.text import clean_text, normalize_label
from conceptlab.errors import InputError
from conceptlab.files import hash_file

TargetSpan = tuple[str, int, int]
Substitutes = dict[str, float | None]
"""Each word with its weight. All of a target's words have one, or none has."""


def find_covered_spans(sources: Sequence[Sequence[Path]]) -> set[TargetSpan]:
    """Return the targets that have an entry in the files of each of `sources`."""
    return set.intersection(*(set(read_entries(*paths)) for paths in sources))


def find_covered_sentences(sources: Sequence[Sequence[Path]]) -> set[str] | None:
    """Return the sentences that have a covered target, or None if there is no file."""
    return {span[0] for span in find_covered_spans(sources)} if sources else None


def read_entries(*paths: Path) -> dict[TargetSpan, Substitutes]:
    """Return the substitutes of each (sentence, start, end), with offsets into the cleaned text."""
    entries: dict[TargetSpan, Substitutes] = {}
    for location, cells, substitutes in iter_weighted_rows(paths, ["sentence", "start", "end"]):
        known = entries.setdefault(parse_target_span(location, *cells), {})
        merge_substitutes(known, substitutes, location)
    return entries


def load_entries(paths: Sequence[Path]) -> Mapping[TargetSpan, Substitutes]:
    return read_cached(_read_entry_files, paths)


def _read_entry_files(paths: Sequence[Path]) -> dict[TargetSpan, Substitutes]:
    return read_entries(*paths)


def read_cached[Result](read: Callable[[Sequence[Path]], Result], paths: Sequence[Path]) -> Result:
    """Return `read(paths)`, or the last call's result if it read the same content."""
    return _read_version(read, tuple(paths), tuple(p.is_file() and hash_file(p) for p in paths))


@lru_cache(1)
def _read_version(read: Callable[..., Any], paths: Sequence[Path], digests: object) -> Any:
    return read(paths)


def iter_weighted_rows(
    paths: Sequence[Path], columns: Sequence[str], separators: Sequence[str] = (",;|",)
) -> Iterator[tuple[str, list[Any], Substitutes]]:
    """Yield each row's location, its cells of `columns`, and its substitutes."""
    for path in paths:
        for row_number, (*cells, words, weights) in _read_rows(path, [*columns, "substitutes"]):
            location = f"{path}, row {row_number}"
            yield location, cells, _parse_substitutes(words, weights, separators, location)


def _read_rows(path: Path, columns: Sequence[str]) -> list[tuple[int, Sequence[Any]]]:
    """Return `columns` and the optional column `weight` or `weights`."""
    for name in ("weight", "weights"):
        try:
            return [*iter_rows(path, [*columns, name])]
        except InputError as error:
            if f"there is no column {name!r}" not in str(error):
                raise
    return [(row_number, [*cells, ""]) for row_number, cells in iter_rows(path, columns)]


def _parse_substitutes(
    cell: Any, weight_cell: Any, separators: Sequence[str], location: str
) -> Substitutes:
    if isinstance(cell := _parse_literal(cell), dict):
        # Parquet gives every row the keys of all rows, empty where they do not apply.
        pairs = [(str(word), weight) for word, weight in cell.items() if weight is not None]
    elif isinstance(cell, str) and cell.lstrip().startswith("{"):
        raise InputError(f"{location}: {cell!r} is not a valid mapping from word to weight.")
    else:
        words = parse_items(cell, separators)
        if weight_cell in ("", []):
            return dict.fromkeys(words)
        if not isinstance(weights := _parse_literal(weight_cell), list):
            weights = re.split("[,;|]", str(weights)) if words[1:] else [weights]
        if len(weights) != len(words):
            raise InputError(f"{location}: {len(weights)} weights for {len(words)} substitutes.")
        pairs = [*zip(words, weights, strict=True)]
    return {word: _parse_weight(weight, word, location) for word, weight in pairs}


def _parse_literal(cell: Any) -> Any:
    """Return the list or mapping that a text cell holds, or else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError):
            if isinstance(value := ast.literal_eval(cell.strip()), list | dict):
                return value
    return cell


def _parse_weight(weight: Any, word: str, location: str) -> float:
    with suppress(TypeError, ValueError):
        weight = float(weight)
    return validate_weight(weight, word, location)


def merge_substitutes(known: Substitutes, added: Substitutes, location: str) -> None:
    """Add the row at `location` to the earlier rows of its target."""
    for word, weight in added.items():
        if known.setdefault(word, weight) != weight:
            raise InputError(f"{location}: {word!r} has the weights {known[word]} and {weight}.")
    if len({weight is None for weight in known.values()}) > 1:
        raise InputError(f"{location}: only some of this target's substitutes have a weight.")


def build_proposal(substitutes: Substitutes, mark_word: Callable[[str], str]) -> Proposal:
    weights = {mark_word(w): weight for w, weight in substitutes.items() if weight is not None}
    return weights or [*map(mark_word, substitutes)]


def parse_target_span(
    location: str, sentence: Any, *offsets: Any, clitics: bool = False
) -> TargetSpan:
    """Return a row's validated, cleaned target. `clitics` allows the "do" of "don't"."""
    try:
        start, end = (int(normalize_label(str(offset))) for offset in offsets)
    except ValueError:
        raise InputError(f"{location}: `start` and `end` must be integers.") from None
    if not (isinstance(sentence, str) and _is_word(sentence, start, end, clitics)):
        raise InputError(
            f"{location}: characters {start} to {end} are not a whole word of the "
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


def parse_items(cell: str | list[Any], separators: Sequence[str] = (",;|",)) -> list[str]:
    """Return the items of a list, or of a cell such as `a, b`, `a; b` or `[a, b]`.

    A cell is split at the first of the character classes `separators` that it has.
    """
    if isinstance(cell, str):
        characters = next((each for each in separators if {*each} & {*cell}), separators[0])
        cell = [*re.split(f"[{characters}]", cell.strip("[] "))]
    return [str(item).strip() for item in cell if item]
