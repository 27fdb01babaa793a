"""The text that a model reads from a cell of labelled data, in training and in `classify`."""

import json
from contextlib import suppress

from conceptlab.config.data import CellFormat
from conceptlab.data.text import clean_text


def clean_cell(cell: str, cell_format: CellFormat) -> str:
    """Return the cleaned text of `cell`, after `text_format` and `replace` are applied."""
    parts = _list_message_parts(cell) if cell_format.text_format == "mime_json" else [cell]
    for old, new in cell_format.replace.items():
        parts = [part.replace(old, new) for part in parts]
    # The plain and HTML alternatives of a message often give one text.
    return " ".join(dict.fromkeys(filter(None, map(clean_text, parts))))


def _list_message_parts(cell: str) -> list[str]:
    """Return the leaves of a MIME tree in JSON. Any other cell is a message's decoded text."""
    with suppress(ValueError, RecursionError):
        return _list_leaves(json.loads(cell))
    return [cell]


def _list_leaves(tree: object) -> list[str]:
    if isinstance(tree, list):
        return [leaf for subtree in tree for leaf in _list_leaves(subtree)]
    if isinstance(tree, str | None):
        return [tree or ""]
    raise ValueError(f"A MIME tree holds lists and strings, not {type(tree).__name__}.")
