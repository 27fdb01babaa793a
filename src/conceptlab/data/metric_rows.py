"""The rows of a metric's file, their independent groups, and their texts."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlab.data.columns import find_column_indices
from conceptlab.data.headers import list_columns
from conceptlab.data.table_reader import read_table
from conceptlab.data.text import normalize_group_id, split_paragraphs

TEXT_COLUMN = "sentence"
# Leading zeros and more than 18 digits mark an identifier, which stays text.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


def read_metric_rows(path: Path, group_column: str | None) -> tuple[pd.DataFrame, list[int]]:
    """Return all columns of `path`, and each row's group. A row without a group id is in the
    group of the rows that equal it."""
    table = read_table(path, list_columns(path, TEXT_COLUMN))
    keys = [("row", repr(row)) for row in table.itertuples(index=False, name=None)]
    if group_column:
        (index,) = find_column_indices([*table], [group_column], str(path))
        ids = (normalize_group_id(str(cell)) for cell in table.iloc[:, index])
        keys = [("id", name) if name else key for name, key in zip(ids, keys, strict=True)]
    groups = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    rows = pd.DataFrame({name: _convert_column(table[name]) for name in table})
    return rows, [groups[key] for key in keys]


def _convert_column(cells: pd.Series[Any]) -> pd.Series[Any]:
    """Return numbers or booleans if all cells are such. The reader gives both as strings."""
    if all(isinstance(cell, str) for cell in cells) and any(cells):
        if all(map(_NUMBER.fullmatch, filter(None, cells))):
            return pd.to_numeric(cells)
        if cells.str.lower().isin(["true", "false"]).all():
            return cells.str.lower() == "true"
    return cells.infer_objects()


def iter_metric_texts(path: Path) -> Iterator[str]:
    """Yield the paragraphs of every text in `path`, and of each row's texts joined in order."""
    rows, _ = read_metric_rows(path, None)
    for row in rows.itertuples(index=False, name=None):
        texts = [*_iter_strings(row)]
        for text in dict.fromkeys([*texts, " ".join(texts)]):
            yield from split_paragraphs(text)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
