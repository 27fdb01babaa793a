"""The one reader of users' tables: CSV, TSV, JSON, Parquet, Arrow, Excel and plain text."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from conceptlab.data.arrow_files import read_arrow_stream, read_parquet
from conceptlab.data.columns import (
    HEADER_WITHIN_ROWS,
    NumberedRows,
    convert_cell,
    score_header_row,
    select_columns,
)
from conceptlab.data.json_records import read_json_records
from conceptlab.data.text_files import (
    DECOMPRESSION_ERRORS,
    DECOMPRESSORS,
    ENCODING_REMEDY,
    MAX_LINE_CHARACTERS,
    TextFile,
    check_size,
    find_wrap_width,
    iter_paragraphs,
)
from conceptlab.data.workbooks import read_workbook
from conceptlab.errors import InputError, suggest_choices

WRAP_SAMPLE_LINES = 2000
_READ_ERRORS = (
    OSError,
    pa.ArrowException,
    zipfile.BadZipFile,
    CalamineError,
    *DECOMPRESSION_ERRORS,
)


@contextmanager
def check_readable(path: Path) -> Iterator[None]:
    """Check the file's existence, format and size, and raise a failed read as an `InputError`."""
    suffix = get_format_suffix(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.name == "dataset_dict.json":
        splits = sorted(str(state.parent) for state in path.parent.glob("*/state.json"))
        raise InputError(
            f"{path.parent} is from `DatasetDict.save_to_disk`, and its splits must not be mixed. "
            f"Name the directory of one split: {', '.join(splits)}."
        )
    if suffix not in READERS:
        raise InputError(f"{path}: unknown kind of file. {suggest_choices(suffix, READERS)}")
    check_size(path, path.stat().st_size)
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: it mixes encodings, or is cut off. {ENCODING_REMEDY}") from None
    except _READ_ERRORS as error:
        raise InputError(f"{path}: not a readable {path.suffix} file: {error}") from None


def iter_rows(path: Path, columns: Sequence[str]) -> NumberedRows:
    """Yield the row number and the cells of `columns`, which are matched case-insensitively.

    Cells are strings, "" if empty; lists and mappings are preserved. Empty rows are skipped.
    """
    is_empty = True
    with check_readable(path):
        for row_number, row in READERS[get_format_suffix(path)](path, columns):
            if any(cells := [*map(convert_cell, row)]):
                is_empty = False
                yield row_number, cells
    if is_empty:
        raise InputError(f"{path}: the file has no rows.")


def iter_strings(path: Path, columns: Sequence[str]) -> NumberedRows:
    """`iter_rows` for columns that must hold single values."""
    for row_number, row in iter_rows(path, columns):
        check_strings(path, row_number, columns, row)
        yield row_number, row


def check_strings(
    path: Path, row_number: int, columns: Sequence[str], row: Sequence[object]
) -> None:
    for column, value in zip(columns, row, strict=True):
        if not isinstance(value, str):
            raise InputError(
                f"{path}, row {row_number}: {column!r} holds several values, not a text."
            )


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Return `iter_rows` as a table that is indexed by row number."""
    return _build_frame(iter_rows(path, columns), columns)


def read_strings(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    return _build_frame(iter_strings(path, columns), columns)


def get_format_suffix(path: Path) -> str:
    """Return the suffix before that of any compression."""
    suffix, inner_suffix = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix == ".zst" and not inner_suffix:  # Reddit's dumps, such as RC_2023-01.zst
        return ".jsonl"
    return inner_suffix if suffix in DECOMPRESSORS else suffix


def _build_frame(rows: NumberedRows, columns: Sequence[str]) -> pd.DataFrame:
    row_numbers, cells = zip(*rows, strict=True)
    return pd.DataFrame([*cells], index=[*row_numbers], columns=columns, dtype=object)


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
        return max((score_header_row(row, columns) for row in rows), default=(0, 0))

    # A header of one column has no separator, and then commas are text. \x1f is never typed.
    separator = max("\x1f,;\t|", key=score_separator)
    if not score_separator(separator)[0]:
        separator = max(",;\t|", key="".join(first_rows[:1]).count)
    return select_columns(path, _parse_delimited(file, separator), columns)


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
    ".json": read_json_records,
    ".jsonl": read_json_records,
    ".ndjson": read_json_records,
    ".parquet": read_parquet,
    ".arrow": read_arrow_stream,
    ".xlsx": read_workbook,
    ".txt": _read_text,
    ".md": _read_text,
}
