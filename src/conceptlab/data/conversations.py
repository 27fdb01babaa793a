"""The cells of a corpus that hold a conversation."""

import ast
import json
import re
from typing import Any

from conceptlab.components.messages import Message, normalize_messages
from conceptlab.data.text import repair_characters
from conceptlab.errors import InputError

# CSV and Excel have no lists: a conversation is saved as JSON, or by pandas as a Python literal.
_SERIALIZED = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


def parse_document(cell: Any) -> str | list[Message]:
    """Return a text as it is, and a conversation as messages, which keep their layout."""
    if isinstance(cell, str):
        if not _SERIALIZED.match(cell):
            return cell
        cell = _parse_literal(cell)
    if not (isinstance(cell, list) and all(isinstance(item, dict) for item in cell)):
        raise InputError("it holds several values, not a text or a list of messages.")
    return [
        message | {"content": repair_characters(re.sub(r"\r\n?", "\n", message["content"]))}
        for message in normalize_messages(cell)
    ]


def _parse_literal(cell: str) -> Any:
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(cell.strip())
        except ValueError, SyntaxError, TypeError, RecursionError:
            raise InputError(f"it begins as a list of messages, but is no JSON: {error}") from None
