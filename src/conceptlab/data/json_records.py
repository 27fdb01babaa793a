"""JSON Lines and JSON arrays, as streams of records."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from conceptlab.data.columns import (
    NumberedRows,
    find_column_indices,
    normalize_column_name,
    score_header_row,
)
from conceptlab.data.text_files import BLOCK_BYTES, TextFile
from conceptlab.errors import InputError

MAX_ITEM_CHARACTERS = 2**26
# Both layouts share this decoder, which accepts the NaN and Infinity that `json.dump` writes.
_DECODER = json.JSONDecoder(strict=False)
_WHITESPACE = re.compile(r"\s*")
_DELIMITER = re.compile(r"\s*([,\]])")


def read_json_records(path: Path, columns: Sequence[str]) -> NumberedRows:
    """A key that a record lacks is an empty cell. A key that every record lacks is an error."""
    selected_keys: dict[tuple[str, ...], list[str | None]] = {}
    for row_number, record in parse_json(TextFile(path)):
        if isinstance(record, str) and not columns[1:]:
            record = {columns[0]: record}
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {row_number}: not a JSON object.")
        if (keys := tuple(record)) not in selected_keys:
            selected_keys[keys] = [
                keys[find_column_indices(keys, [column], f"{path}, row {row_number}")[0]]
                if score_header_row(keys, [column])[0]
                else None
                for column in columns
            ]
        yield row_number, [*map(record.get, selected_keys[keys])]
    if known_keys := [*{normalize_column_name(k): k for k in chain(*selected_keys)}.values()]:
        find_column_indices(known_keys, columns, str(path))


def parse_json(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Yield the items of one JSON array, or the value on each line."""
    with file.open() as stream:
        head = stream.read(BLOCK_BYTES).lstrip("\ufeff \t\n")
        if head.startswith("["):
            yield from _parse_array(file.path, head[1:], stream)
            return
    for row_number, line in enumerate(file.iter_lines(), start=1):
        try:
            if line.strip():
                yield row_number, _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{file.path}, row {row_number}: not one JSON object a line, nor one array of "
                f"objects: {error}"
            ) from None


def _parse_array(path: Path, buffer: str, stream: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield the items of an array whose text after "[" is `buffer` and the rest of `stream`."""
    if buffer.strip() == "]":
        return
    offset, row_number, delimiter = 0, 1, ","
    while delimiter == ",":
        try:
            item, delimiter, offset = _decode_item(buffer, offset)
        except (ValueError, RecursionError) as error:  # the item may continue in the next block
            buffer, offset = buffer[offset:], 0
            block = stream.read(max(BLOCK_BYTES, len(buffer)))
            if not block or len(buffer) > MAX_ITEM_CHARACTERS:
                has_trailing_comma = buffer.strip() == "]"
                cause = "Trailing comma" if has_trailing_comma else getattr(error, "msg", error)
                raise InputError(
                    f"{path}, row {row_number}: not a readable {path.suffix} file: {cause}."
                ) from None
            buffer += block
        else:
            yield row_number, item
            row_number += 1
    blocks = chain([buffer[offset:]], iter(lambda: stream.read(BLOCK_BYTES), ""))
    if any(block.strip() for block in blocks):
        raise InputError(f"{path}: text follows the JSON array, which has {row_number - 1} items.")


def _decode_item(buffer: str, offset: int) -> tuple[Any, str, int]:
    """Return the item at `offset`, the delimiter after it, and the offset after that."""
    whitespace = _WHITESPACE.match(buffer, offset)
    item, end = _DECODER.raw_decode(buffer, whitespace.end() if whitespace else offset)
    if not (delimiter := _DELIMITER.match(buffer, end)):
        raise ValueError("Expecting ',' or ']' after the item")
    return item, delimiter[1], delimiter.end()
