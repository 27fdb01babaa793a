"""Parquet and Arrow files, including the shards that `Dataset.save_to_disk` writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from conceptlab.data.columns import NumberedRows, find_column_indices
from conceptlab.data.text_files import BLOCK_BYTES, check_size
from conceptlab.errors import InputError

BATCH_ROWS = 256


def read_parquet(path: Path, columns: Sequence[str]) -> NumberedRows:
    file = pq.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False)

    def iter_batches(names: list[str]) -> Iterator[Any]:
        return file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)

    return _read_batches(path, file.schema_arrow.names, columns, iter_batches)


def read_arrow_stream(path: Path, columns: Sequence[str]) -> NumberedRows:
    def iter_batches(names: list[str]) -> Iterator[Any]:
        with pa.ipc.open_stream(path) as reader:
            yield from (batch.select(names) for batch in reader)

    with pa.ipc.open_stream(path) as reader:
        return _read_batches(path, reader.schema.names, columns, iter_batches)


def _read_batches(
    path: Path,
    header: Sequence[str],
    columns: Sequence[str],
    iter_batches: Callable[[list[str]], Iterable[Any]],
) -> NumberedRows:
    names = [header[index] for index in find_column_indices(header, columns, str(path))]
    distinct_names = [*dict.fromkeys(names)]
    byte_count = row_count = 0  # repeated values are compressed in the file, so they are decoded
    for batch in iter_batches(distinct_names):
        byte_count, row_count = byte_count + batch.nbytes, row_count + batch.num_rows
        check_size(path, byte_count, row_count)
    row_number = 1
    for batch in iter_batches(distinct_names):
        cells = (_list_cells(path, name, batch[name]) for name in names)
        yield from enumerate(zip(*cells, strict=True), start=row_number)
        row_number += batch.num_rows


def _list_cells(path: Path, name: str, column: Any) -> list[Any]:
    """ClickHouse and Impala store text as binary, without Parquet's UTF8 annotation."""
    if "binary" not in str(column.type):
        return column.to_pylist()
    try:
        return _decode_bytes(column.to_pylist())
    except UnicodeDecodeError:
        raise InputError(f"{path}: the binary column {name!r} is not UTF-8 text.") from None


def _decode_bytes(value: Any) -> Any:
    match value:
        case bytes():
            return value.rstrip(b"\0").decode()  # a fixed-size column is padded with NUL
        case list() | tuple():
            return type(value)(map(_decode_bytes, value))
        case dict():
            return {key: _decode_bytes(item) for key, item in value.items()}
    return value
