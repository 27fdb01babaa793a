"""Excel workbooks."""

import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum

from conceptlab.data.columns import (
    HEADER_WITHIN_ROWS,
    NumberedRows,
    score_header_row,
    select_columns,
)
from conceptlab.data.text_files import check_size
from conceptlab.errors import InputError

MAX_WORKBOOK_BYTES = 2**30


@dataclass(frozen=True)
class _MergedCell:
    """A cell below the first row of a merged range. The file stores its `value` in that row."""

    value: Any

    def __str__(self) -> str:
        return str(self.value)


def read_workbook(path: Path, columns: Sequence[str]) -> NumberedRows:
    """Read the one sheet that has `columns`. A merged cell counts in each of its rows.

    A row with no value of its own in `columns` is part of the record or header above it.
    """
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(part.file_size for part in archive.infolist())
    check_size(path, byte_count, limit=MAX_WORKBOOK_BYTES)
    rows = iter_sheet_rows(select_sheet(path, columns))
    for row_number, row in select_columns(path, rows, columns):
        if any(cell != "" and not isinstance(cell, _MergedCell) for cell in row):
            yield row_number, [c.value if isinstance(c, _MergedCell) else c for c in row]


def select_sheet(path: Path, columns: Sequence[str]) -> CalamineSheet:
    """Return the sheet whose header has most of `columns`. Only one may have them all."""
    with CalamineWorkbook.from_path(path) as book:
        names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    if not sheets:
        raise InputError(f"{path}: the workbook has no worksheet.")
    if not columns:  # the caller reads all columns, so any sheet with cells matches
        counts = [0 if sheet.start else -1 for sheet in sheets]
    else:
        counts = [_count_header_matches(sheet, columns) for sheet in sheets]
    matching = [name for name, n in zip(names, counts, strict=True) if n == len({*columns})]
    if matching[1:]:
        raise InputError(f"{path}: the sheets {matching} all have these columns. Keep one.")
    return sheets[counts.index(max(counts))]


def _count_header_matches(sheet: CalamineSheet, columns: Sequence[str]) -> int:
    first_rows = islice(iter_sheet_rows(sheet), HEADER_WITHIN_ROWS)
    return max((score_header_row(row, columns)[0] for _, row in first_rows), default=0)


def iter_sheet_rows(sheet: CalamineSheet) -> NumberedRows:
    if sheet.start is None:
        return
    first_column = sheet.start[1]  # `iter_rows` omits empty columns on the left, but no rows
    last_rows: dict[int, dict[int, int]] = defaultdict(dict)  # by a range's first row and column
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if 0 <= left - first_column < sheet.width:
            last_rows[top][left - first_column] = bottom
    open_ranges: dict[int, tuple[int, _MergedCell]] = {}
    for row_index, cells in enumerate(sheet.iter_rows()):
        row: list[Any] = cells
        for column_index, (bottom, cell) in open_ranges.items():
            if row_index <= bottom:
                row[column_index] = cell
        for column_index, bottom in last_rows.get(row_index, {}).items():
            open_ranges[column_index] = bottom, _MergedCell(row[column_index])
        yield row_index + 1, row
