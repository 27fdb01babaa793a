"""The one reader of users' tables: CSV, TSV, JSON, Parquet, Excel and plain text."""

import csv
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import ijson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conceptlab.data.text_files import (
    BLOCK_BYTES,
    ENCODING_REMEDY,
    MAX_LINE_CHARACTERS,
    TextFile,
    check_size,
    find_wrap_width,
    iter_paragraphs,
)
from conceptlab.errors import InputError, suggest_choices

MAX_WORKBOOK_BYTES = 2**30
HEADER_WITHIN_ROWS = 20
WRAP_SAMPLE_LINES = 2000
PARQUET_BATCH_ROWS = 256
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst")

NumberedRows = Iterator[tuple[int, Sequence[Any]]]


def iter_rows(path: Path, columns: Sequence[str]) -> NumberedRows:
    """Yield the row number and the cells of `columns`, which are matched case-insensitively.

    Cells are strings, "" if empty; lists and mappings are preserved. Empty rows are skipped.
    """
    suffix = Path(path.stem).suffix if path.suffix in COMPRESSION_SUFFIXES else path.suffix
    reader = READERS.get(suffix.lower())
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if reader is None:
        raise InputError(f"{path}: unknown kind of file. {suggest_choices(suffix, READERS)}")
    check_size(path, path.stat().st_size)
    is_empty = True
    try:
        for row_number, row in reader(path, columns):
            if any(cells := [*map(_convert_cell, row)]):
                is_empty = False
                yield row_number, cells
    except UnicodeDecodeError:
        raise InputError(f"{path}: it mixes encodings, or is cut off. {ENCODING_REMEDY}") from None
    except (OSError, pa.ArrowException, zipfile.BadZipFile, ijson.JSONError) as error:
        raise InputError(f"{path}: not a readable {path.suffix} file: {error}") from None
    if is_empty:
        raise InputError(f"{path}: the file has no rows.")


def iter_strings(path: Path, columns: Sequence[str]) -> NumberedRows:
    """`iter_rows` for columns that must hold single values."""
    for row_number, row in iter_rows(path, columns):
        for column, value in zip(columns, row, strict=True):
            if not isinstance(value, str):
                raise InputError(
                    f"{path}, row {row_number}: {column!r} holds several values, not a text."
                )
        yield row_number, row


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Return `iter_rows` as a table that is indexed by row number."""
    return _build_frame(iter_rows(path, columns), columns)


def read_strings(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    return _build_frame(iter_strings(path, columns), columns)


def _build_frame(rows: NumberedRows, columns: Sequence[str]) -> pd.DataFrame:
    row_numbers, cells = zip(*rows, strict=True)
    return pd.DataFrame([*cells], index=[*row_numbers], columns=columns, dtype=object)


def _convert_cell(value: Any) -> str | list[Any] | dict[str, Any]:
    if isinstance(value, (str, list, dict)):
        return value
    if value is None or value != value:  # NaN is how pandas saves an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _normalize_column_name(name: Any) -> str:
    return "_".join(str(name).casefold().split())


def _find_column_indices(header: Sequence[Any], columns: Sequence[str], location: str) -> list[int]:
    names = [_normalize_column_name(name) for name in header]
    column_indices = []
    for column in columns:
        if list(header).count(column) == 1:
            column_indices.append(list(header).index(column))
        elif names.count(_normalize_column_name(column)) == 1:
            column_indices.append(names.index(_normalize_column_name(column)))
        elif _normalize_column_name(column) in names:
            raise InputError(f"{location}: several columns are named {column!r}.")
        else:
            formatted = [str(name)[:40] for name in header[:30] if name]
            raise InputError(
                f"{location}: there is no column {column!r}. {suggest_choices(column, formatted)}"
            )
    return column_indices


def _score_header_row(row: Sequence[Any], columns: Sequence[str]) -> tuple[int, int]:
    """Return the counts of `columns` that `row` names and of its non-empty cells."""
    found = len({*map(_normalize_column_name, row)} & {*map(_normalize_column_name, columns)})
    return found, sum(1 for cell in row if cell) if found else 0


def _select_columns(
    path: Path, rows: NumberedRows, columns: Sequence[str], has_separators: bool = True
) -> NumberedRows:
    """Yield `columns` from `rows`, whose header may follow title rows."""
    nonempty_rows = (
        (n, row) for n, row in rows if any(str(_convert_cell(cell)).strip() for cell in row)
    )
    first_rows = list(islice(nonempty_rows, HEADER_WITHIN_ROWS))
    if not first_rows:
        return
    header_index = max(
        range(len(first_rows)),
        key=lambda index: _score_header_row(first_rows[index][1], columns)[0],
    )
    header = first_rows[header_index][1]
    column_indices = _find_column_indices(
        header, columns, f"{path}, row {first_rows[header_index][0]}"
    )
    for row_number, row in chain(first_rows[header_index + 1 :], nonempty_rows):
        if not has_separators:
            row = [*row, *[None] * len(header)][: len(header)]
        if len(row) < len(header) or any(map(_convert_cell, row[len(header) :])):
            raise InputError(
                f"{path}, row {row_number}: {len(row)} cells under a header of {len(header)}. "
                "A text that holds the separator needs quotes around it."
            )
        if list(row) != list(header):  # files that were joined repeat it
            yield row_number, [row[column_index] for column_index in column_indices]


def _is_unquoted_tsv(lines: Iterable[str]) -> bool:
    """Return whether every line has the same number of tabs, and some line has a stray quote."""
    tab_counts, has_stray_quote = set(), False
    for line in dropwhile(lambda line: "\t" not in line, filter(str.strip, lines)):
        tab_counts.add(line.count("\t"))
        if len(tab_counts) > 1:
            return False
        if '"' in line and not has_stray_quote:
            try:
                (row,) = csv.reader([line], delimiter="\t", strict=True, skipinitialspace=True)
                has_stray_quote = len(row) != line.count("\t") + 1
            except csv.Error:
                has_stray_quote = True
    return has_stray_quote


def _parse_delimited(file: TextFile, separator: str) -> NumberedRows:
    is_unquoted = separator == "\t" and _is_unquoted_tsv(file.iter_lines())
    reader = csv.reader(
        file.iter_lines(),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        strict=True,
        skipinitialspace=True,
    )
    row_number = 1
    try:
        for row in reader:
            yield row_number, row
            row_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.path}, row {row_number}: {error}. A text with a quote in it needs quotes "
            "around it, and its own quotes doubled."
        ) from None


def _read_delimited(path: Path, columns: Sequence[str]) -> NumberedRows:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    file = TextFile(path)
    first_rows = list(islice(file.iter_lines(), HEADER_WITHIN_ROWS))

    def score_separator(separator: str) -> tuple[int, int]:
        rows = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            for line in first_rows
        )
        return max((_score_header_row(row, columns) for row in rows), default=(0, 0))

    # A header of one column has no separator, and then commas are text. \x1f is never typed.
    separator = max("\x1f,;\t|", key=score_separator)
    if not score_separator(separator)[0]:
        separator = max(",;\t|", key="".join(first_rows[:1]).count)
    return _select_columns(path, _parse_delimited(file, separator), columns)


def _parse_json(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Yield the items of one JSON array, or the value on each line."""
    with file.open() as stream:
        head = stream.read(BLOCK_BYTES).lstrip("\ufeff \t\n")
        if head.startswith("["):
            blocks = chain([head], iter(lambda: stream.read(BLOCK_BYTES), ""))
            source = ijson.from_iter(map(str.encode, blocks))
            yield from enumerate(ijson.items(source, "item", use_float=True), start=1)
            return
    for row_number, line in enumerate(file.iter_lines(), start=1):
        try:
            if line.strip():
                yield row_number, json.loads(line, strict=False)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{file.path}, row {row_number}: not one JSON object a line, nor one array of "
                f"objects: {error}"
            ) from None


def _read_json(path: Path, columns: Sequence[str]) -> NumberedRows:
    """A key that a record lacks is an empty cell. A key that every record lacks is an error."""
    selected_keys: dict[tuple[str, ...], list[str | None]] = {}
    for row_number, record in _parse_json(TextFile(path)):
        if isinstance(record, str) and not columns[1:]:
            record = {columns[0]: record}
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {row_number}: not a JSON object.")
        if (keys := tuple(record)) not in selected_keys:
            selected_keys[keys] = [
                keys[_find_column_indices(keys, [column], f"{path}, row {row_number}")[0]]
                if _score_header_row(keys, [column])[0]
                else None
                for column in columns
            ]
        yield row_number, [*map(record.get, selected_keys[keys])]
    if known_keys := [*{_normalize_column_name(k): k for k in chain(*selected_keys)}.values()]:
        _find_column_indices(known_keys, columns, str(path))


def _read_parquet(path: Path, columns: Sequence[str]) -> NumberedRows:
    file = pq.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False)
    header = file.schema_arrow.names
    names = [header[index] for index in _find_column_indices(header, columns, str(path))]

    def iter_batches() -> Iterator[Any]:
        return file.iter_batches(PARQUET_BATCH_ROWS, columns=[*{*names}], use_threads=False)

    byte_count = 0  # repeated values take almost no room in the file, so they are decoded
    for batch in iter_batches():
        byte_count += batch.nbytes
        check_size(path, byte_count, file.metadata.num_rows)
    batches = (zip(*(b[name].to_pylist() for name in names), strict=True) for b in iter_batches())
    return enumerate(chain.from_iterable(batches), start=1)


def _read_workbook(path: Path, columns: Sequence[str]) -> NumberedRows:
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        byte_count = sum(part.file_size for part in archive.infolist())
    check_size(path, byte_count, limit=MAX_WORKBOOK_BYTES)
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        matching = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size
            first_rows = islice(sheet.values, HEADER_WITHIN_ROWS)
            if any(_score_header_row(row, columns)[0] == len({*columns}) for row in first_rows):
                matching.append(sheet.title)
        if matching[1:]:
            raise InputError(f"{path}: the sheets {matching} all have these columns. Keep one.")
        sheet = book[matching[0]] if matching else book.worksheets[0]
        yield from _select_columns(path, enumerate(sheet.values, 1), columns, has_separators=False)


def _read_text(path: Path, columns: Sequence[str]) -> NumberedRows:
    """Yield one document per line, or per paragraph if the text is hard-wrapped.

    Several `columns` require a header, as in a CSV file.
    """
    if columns[1:]:
        return _read_delimited(path, columns)
    file = TextFile(path)
    if width := find_wrap_width([*islice(file.iter_lines(), WRAP_SAMPLE_LINES)]):
        return ((number, [text]) for number, text in iter_paragraphs(file.iter_lines(), width))
    return enumerate(([line.strip()] for line in file.iter_lines()), start=1)


READERS = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".json": _read_json,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
    ".txt": _read_text,
    ".md": _read_text,
}
