"""A user's files as Arrow tables that keep every column, cut into shards."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from ftfy.fixes import fix_surrogates

from conceptlab.data.columns import convert_cell, normalize_column_name
from conceptlab.data.conversations import parse_document
from conceptlab.data.headers import list_columns
from conceptlab.data.json_records import parse_json, read_json_records
from conceptlab.data.table_reader import READERS, check_readable, get_format_suffix, iter_rows
from conceptlab.data.text_files import TextFile
from conceptlab.errors import InputError, suggest_choices
from conceptlab.integrations.annotate_rows import CONVERSATION_COLUMNS, FORMATS, select_text_columns

CHUNK_ROWS = 1024


class Extent(NamedTuple):
    schema: pa.Schema
    """It fits the rows of all files."""
    row_count: int
    byte_count: int


@dataclass(frozen=True)
class InputFiles:
    paths: Sequence[Path]
    text_column: str | None = None
    dropped_columns: Collection[str] = ()

    def measure_extent(self) -> Extent:
        schema, row_count, byte_count = None, 0, 0
        for path, table in self._iter_tables():
            with _report_type_errors(path):
                schemas = [table.schema] if schema is None else [schema, table.schema]
                schema = pa.unify_schemas(schemas, promote_options="permissive")
            row_count, byte_count = row_count + len(table), byte_count + table.nbytes
        if schema is None or not row_count:
            raise InputError(f"{self.paths[0]}: the file has no rows.")
        with _report_type_errors(self.paths[0]):  # Parquet has no type for an empty mapping
            pq.write_table(pa.Table.from_batches([], schema), pa.BufferOutputStream())
        return Extent(schema, row_count, byte_count)

    def iter_shards(self, schema: pa.Schema, shard_size: int) -> Iterator[pa.Table]:
        """Yield the rows in order, in tables of `shard_size` rows and a last one."""
        pending = pa.Table.from_batches([], schema)  # `empty_table` fails on nested JSON types
        for path, table in self._iter_tables():
            with _report_type_errors(path):
                pending = pa.concat_tables([pending, table], promote_options="permissive")
            while len(pending) >= shard_size:
                yield pending.slice(0, shard_size)
                pending = pending.slice(shard_size)
        if len(pending):
            yield pending

    def _iter_tables(self) -> Iterator[tuple[Path, pa.Table]]:
        first_text_columns, all_columns = None, set()
        for path in self.paths:
            columns = list_columns(path, self.text_column or "text")
            all_columns.update(columns)
            names = self._map_column_names(path, columns)
            try:
                text_columns = select_text_columns(names.values(), self.text_column)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if text_columns != (first_text_columns := first_text_columns or text_columns):
                raise InputError(
                    f"{path} has its texts in {text_columns}, but {self.paths[0]} in "
                    f"{first_text_columns}. Annotate them separately."
                )
            with check_readable(path):
                for table in _read_tables(path, names, text_columns):
                    yield path, table
        for name in sorted({*self.dropped_columns} - all_columns):
            choices = suggest_choices(name, sorted(all_columns))
            raise InputError(f"--drop-column {name!r} is not a column. {choices}")

    def _map_column_names(self, path: Path, columns: Sequence[str]) -> dict[str, str]:
        """Return each kept column's output name. A text column matches in any letter case."""
        known = [self.text_column] if self.text_column else [n for each in FORMATS for n in each]
        spellings = {normalize_column_name(name): name for name in known}
        kept = [name for name in columns if name not in self.dropped_columns]
        names = {name: spellings.get(normalize_column_name(name), name) for name in kept}
        if len({*names.values()}) < len(kept):
            raise InputError(f"{path}: several of the columns {kept} have one name.")
        return names


def _read_tables(
    path: Path, names: Mapping[str, str], text_columns: Collection[str]
) -> Iterator[pa.Table]:
    suffix = get_format_suffix(path)
    if suffix in (".parquet", ".arrow"):
        for batch in _iter_arrow_batches(path):
            table = pa.table(batch.select([*names]).rename_columns([*names.values()]))
            fields = [
                field.with_type(pa.string())
                if field.name in text_columns and not pa.types.is_nested(field.type)
                else field
                for field in table.schema
            ]
            # The metadata of `datasets` has the names of class labels.
            metadata = {k: v for k, v in (batch.schema.metadata or {}).items() if k != b"pandas"}
            yield table.cast(pa.schema(fields, metadata))
        return
    rows: Iterable[Sequence[Any]]
    if READERS[suffix] is read_json_records:
        rows = _iter_json_rows(path, [*names])
    else:
        rows = (cells for _, cells in iter_rows(path, [*names]))
    for chunk in batched(rows, CHUNK_ROWS, strict=False):
        columns = {}
        for name, cells in zip(names.values(), zip(*chunk, strict=True), strict=True):
            with _report_type_errors(f"{path}, column {name!r}"):
                if name in text_columns:
                    cells = tuple(_convert_text_cell(name, cell) for cell in cells)
                columns[name] = pa.array(cells)
        yield pa.table(columns)


def _convert_text_cell(column: str, value: Any) -> Any:
    if not isinstance(cell := convert_cell(value), str):
        return cell
    text = fix_surrogates(cell)  # JSON can escape half of an emoji, which UTF-8 cannot store
    return (parse_document(text) or None) if column in CONVERSATION_COLUMNS else text


def _iter_arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    if get_format_suffix(path) == ".parquet":
        with pq.ParquetFile(path) as file:
            yield from file.iter_batches(CHUNK_ROWS)
    else:
        with pa.ipc.open_stream(path) as reader:
            yield from reader


def _iter_json_rows(path: Path, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Unlike `iter_rows`, this keeps numbers, booleans and nulls."""
    keys = [*map(normalize_column_name, columns)]
    for row_number, record in parse_json(TextFile(path)):
        if isinstance(record, str) and not keys[1:]:
            record = {keys[0]: record}
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {row_number}: not a JSON object.")
        cells = {normalize_column_name(key): value for key, value in record.items()}
        if len(cells) < len(record):
            raise InputError(f"{path}, row {row_number}: several of {[*record]} are one name.")
        yield [None if (cell := cells.get(key)) != cell else cell for key in keys]  # NaN


@contextmanager
def _report_type_errors(location: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise InputError(
            f"{location}: the values do not fit one Parquet type: {error}. Correct them, or omit "
            "their column with --drop-column."
        ) from None
