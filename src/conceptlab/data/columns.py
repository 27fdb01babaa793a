"""A table's header, and the cells of the requested columns."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from conceptlab.errors import InputError, suggest_choices

HEADER_WITHIN_ROWS = 20

NumberedRows = Iterator[tuple[int, Sequence[Any]]]


def convert_cell(value: Any) -> str | list[Any] | dict[str, Any]:
    if isinstance(value, (str, list, dict)):
        return value
    if value is None or value != value:  # NaN is how pandas saves an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def normalize_column_name(name: Any) -> str:
    return "_".join(str(name).casefold().split())


def find_column_indices(header: Sequence[Any], columns: Sequence[str], location: str) -> list[int]:
    names = [normalize_column_name(name) for name in header]
    column_indices = []
    for column in columns:
        if list(header).count(column) == 1:
            column_indices.append(list(header).index(column))
        elif names.count(normalize_column_name(column)) == 1:
            column_indices.append(names.index(normalize_column_name(column)))
        elif normalize_column_name(column) in names:
            raise InputError(f"{location}: several columns are named {column!r}.")
        else:
            raise InputError(_describe_missing_column(location, column, header))
    return column_indices


def _describe_missing_column(location: str, column: str, header: Sequence[Any]) -> str:
    names = [str(name)[:40] for name in header[:30] if name]
    return f"{location}: there is no column {column!r}. {suggest_choices(column, names)}"


def score_header_row(row: Sequence[Any], columns: Sequence[str]) -> tuple[int, int]:
    """Return the counts of `columns` that `row` names and of its non-empty cells."""
    found = len({*map(normalize_column_name, row)} & {*map(normalize_column_name, columns)})
    return found, sum(1 for cell in row if cell) if found else 0


def select_columns(path: Path, rows: NumberedRows, columns: Sequence[str]) -> NumberedRows:
    """Yield `columns` from `rows`, whose header may follow title rows."""
    nonempty_rows = (
        (n, row) for n, row in rows if any(str(convert_cell(cell)).strip() for cell in row)
    )
    first_rows = list(islice(nonempty_rows, HEADER_WITHIN_ROWS))
    if not first_rows:
        return
    header_index = max(
        range(len(first_rows)),
        key=lambda index: score_header_row(first_rows[index][1], columns)[0],
    )
    header = first_rows[header_index][1]
    if not score_header_row(header, columns)[0]:
        raise InputError(
            f"{_describe_missing_column(str(path), columns[0], header)} If the file has no header "
            f"row, add one: none of its first {HEADER_WITHIN_ROWS} rows names any of {[*columns]}."
        )
    column_indices = find_column_indices(
        header, columns, f"{path}, row {first_rows[header_index][0]}"
    )
    for row_number, row in chain(first_rows[header_index + 1 :], nonempty_rows):
        if len(row) < len(header) or any(map(convert_cell, row[len(header) :])):
            raise InputError(
                f"{path}, row {row_number}: {len(row)} cells under a header of {len(header)}. "
                "A text that holds the separator needs quotes around it."
            )
        if list(row) != list(header):  # files that were joined repeat it
            yield row_number, [row[column_index] for column_index in column_indices]
