"""The texts of a data set's row that get targets, and the column that holds their sets."""

import re
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from conceptlab.components.messages import ASSISTANT, normalize_messages
from conceptlab.errors import InputError, suggest_choices

COLUMN = "concepts"
COLUMN_TYPE = pa.list_(
    pa.struct(
        {
            "field": pa.string(),
            "message": pa.int32(),
            "start": pa.int32(),
            "end": pa.int32(),
            "members": pa.list_(pa.string()),
            "weights": pa.list_(pa.float64()),
        }
    )
)
FORMATS = (("prompt", "completion"), ("messages",), ("conversations",), ("text",))
CONVERSATION_COLUMNS = ("messages", "conversations")
_UNFINISHED_SENTENCE = re.compile(r"[^.!?:\n]{0,200}\w[,;]? ?\Z")


class Passage(NamedTuple):
    field: str
    message: int
    text: str
    context: str = ""
    """The end of a prompt whose last sentence `text` continues."""


def select_text_columns(column_names: Collection[str], text_column: str | None) -> list[str]:
    """Return `text_column`, or else the columns of the first format that `column_names` has."""
    if text_column is not None:
        if text_column not in column_names:
            choices = suggest_choices(text_column, column_names)
            raise InputError(f"text_column={text_column!r} is not a column. {choices}")
        return [text_column]
    for names in FORMATS:
        if all(name in column_names for name in names):
            return [*names]
    raise InputError(
        f"The data has the columns {[*column_names]}; expected `text`, `prompt` with `completion`, "
        "or `messages`. Name another one with `text_column` (--text-column in the command)."
    )


def iter_passages(cells: Mapping[str, Any]) -> Iterator[Passage]:
    """Yield a row's text, completion or assistant turns. `cells` has its text columns."""
    is_pair = len(cells) == 2
    for column, cell in cells.items():
        if cell is None:
            continue
        if isinstance(cell, list):
            for index, message in enumerate(normalize_messages(cell)):
                if message["role"] == ASSISTANT:
                    yield Passage(column if is_pair else "messages", index, message["content"])
        elif not isinstance(cell, str) or column in CONVERSATION_COLUMNS:
            raise InputError(
                f"The column {column!r} has the value {reprlib.repr(cell)}; expected a list of "
                "messages, or in a column of texts a string."
            )
        elif not is_pair:
            yield Passage("text", -1, cell)
        elif column == "completion":
            yield Passage(column, -1, cell, _find_context(cells["prompt"], cell))


def _find_context(prompt: Any, completion: str) -> str:
    if not (isinstance(prompt, str) and " " in prompt[-1:] + completion[:1]):
        return ""
    match = _UNFINISHED_SENTENCE.search(prompt[-200:])
    return match[0] if match else ""
