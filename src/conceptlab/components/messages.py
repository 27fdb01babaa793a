"""Conversations, as lists of messages with `role` and `content`."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from conceptlab.errors import InputError

Message = Mapping[str, Any]

ASSISTANT = "assistant"
SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "model"], ASSISTANT),
}


def normalize_messages(messages: Any) -> list[dict[str, Any]]:
    """Return `messages` with a `role` and a string `content` each, and their other keys.

    ShareGPT's `from` and `value` are renamed. Null values, which Arrow adds, are removed.
    """
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f"messages={reprlib.repr(messages)}; expected a list of messages.")
    return [_normalize_message(message) for message in messages]


def _normalize_message(message: Any) -> dict[str, Any]:
    items = message.items() if isinstance(message, Mapping) else ()
    fields = {key: value for key, value in items if value is not None}
    is_sharegpt = "role" not in fields and "from" in fields
    role = fields.pop("from" if is_sharegpt else "role", None)
    content_key = "value" if is_sharegpt else "content"
    if not isinstance(role, str) or not (content_key in message or "tool_calls" in fields):
        raise InputError(
            f"{reprlib.repr(message)} is not a message; expected the keys `role` and `content`, "
            "or ShareGPT's `from` and `value`."
        )
    content = _join_content(fields.pop(content_key, ""))
    role = role.strip().lower()
    return {"role": SHAREGPT_ROLES.get(role, role), "content": content, **fields}


def _join_content(content: Any) -> str:
    """Return a string as it is, and a list of text parts as one string."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, Iterable) else [content]
    texts = [part.get("text") if isinstance(part, Mapping) else None for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            f"A message has content={reprlib.repr(content)}; expected a string or text parts."
        )
    return "".join(map(str, texts))
