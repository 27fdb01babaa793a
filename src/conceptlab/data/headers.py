"""The column names of a table, for a caller that reads all its columns."""

import csv
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from conceptlab.data import table_reader
from conceptlab.data.columns import HEADER_WITHIN_ROWS, convert_cell, normalize_column_name
from conceptlab.data.json_records import parse_json
from conceptlab.data.text_files import TextFile
from conceptlab.data.workbooks import iter_sheet_rows, select_sheet
from conceptlab.errors import InputError


def list_columns(path: Path, default_column: str) -> list[str]:
    """Return the named columns. Plain text, or a JSON list of texts, has `default_column`."""
    with table_reader.check_readable(path):
        names = _read_header(path, default_column)
    if not (columns := [*filter(None, (str(convert_cell(name)).strip() for name in names))]):
        raise InputError(f"{path}: the file has no rows.")
    return columns


def _read_header(path: Path, default_column: str) -> Iterable[Any]:
    match table_reader.get_format_suffix(path):
        case ".parquet":
            return [n for n in pq.read_schema(path).names if not n.startswith("__index_level_")]
        case ".arrow":
            with pa.ipc.open_stream(path) as reader:
                return reader.schema.names
        case ".json" | ".jsonl" | ".ndjson":
            records = (record for _, record in parse_json(TextFile(path)))
            keys = (each if isinstance(each, dict) else [default_column] for each in records)
            return {normalize_column_name(key): key for each in keys for key in each}.values()
        case ".xlsx":
            return _select_header(row for _, row in iter_sheet_rows(select_sheet(path, [])))
        case ".csv" | ".tsv":
            lines = [*islice(filter(str.strip, TextFile(path).iter_lines()), HEADER_WITHIN_ROWS)]
            # A header of one column has no separator, and then commas are text.
            separator = max("\x1f,;\t|", key="".join(lines[:1]).count)
            return _select_header(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return [default_column]


def _select_header(rows: Iterable[Sequence[Any]]) -> Sequence[Any]:
    """Return the first row with a cell after the first, which a title lacks, or else with any."""
    cells = ([*map(convert_cell, row)] for row in islice(rows, HEADER_WITHIN_ROWS))
    return max(cells, key=lambda row: (any(row[1:]), any(row)), default=[])
