"""A tokenizer's chat template, applied to escaped messages."""

import re
import reprlib
from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from conceptlab.components.messages import ASSISTANT, Message
from conceptlab.errors import InputError

FIRST_MARKER_CODE_POINT = 0x100000
MARKER = re.compile("[\U00100000-\U0010efff]")
STUDY_TEMPLATE_ARGUMENTS: dict[str, Any] = {"strftime_now": date(2025, 1, 1).strftime}
"""Some templates write today's date, on which a study's results must not depend."""


def check_chat_template(tokenizer: Any) -> None:
    if not tokenizer.chat_template:
        raise InputError(
            f"The tokenizer {tokenizer.name_or_path!r} has no chat template. Use a chat model, "
            "such as the model's instruction-tuned version."
        )


def render_messages(tokenizer: Any, messages: Sequence[Message], **arguments: Any) -> str:
    """`arguments` are those of `apply_chat_template`."""
    check_chat_template(tokenizer)
    if not messages:
        raise InputError("A conversation has no messages.")
    try:
        return str(tokenizer.apply_chat_template(list(messages), tokenize=False, **arguments))
    except TemplateError as error:
        raise InputError(
            f"The chat template rejects a conversation with the roles "
            f"{[message['role'] for message in messages]} that begins with "
            f"{reprlib.repr(messages[0]['content'])}: {error}"
        ) from error


def render_context(tokenizer: Any, messages: Sequence[Message], **arguments: Any) -> str:
    """Return the prompt for the assistant's reply, or for the rest of one in `messages[-1]`."""
    if not messages or messages[-1]["role"] != ASSISTANT:
        return render_messages(tokenizer, messages, add_generation_prompt=True, **arguments)
    # The marker stands for the continuation, so a template that trims keeps the space before it.
    marker = chr(FIRST_MARKER_CODE_POINT)
    marked = [*messages[:-1], {**messages[-1], "content": messages[-1]["content"] + marker}]
    return render_messages(tokenizer, marked, **arguments).rpartition(marker)[0]


def locate_contents(
    tokenizer: Any, messages: Sequence[Message], rendered: str, **arguments: Any
) -> dict[int, int]:
    """Map each message's index to the offset of its stripped content in `rendered`.

    A message is absent if its content is empty, or if the template omits or rewrites it. A second
    rendering has a marker after each content, since a search could match the template's own text.
    """
    marked = []
    for index, message in enumerate(messages):
        content = message["content"]
        end = len(content.rstrip())
        marker = chr(FIRST_MARKER_CODE_POINT + index) if end else ""
        marked.append({**message, "content": content[:end] + marker + content[end:]})
    offsets: dict[int, int] = {}
    marker_count = 0
    for match in MARKER.finditer(render_messages(tokenizer, marked, **arguments)):
        end, index = match.start() - marker_count, ord(match[0]) - FIRST_MARKER_CODE_POINT
        if rendered.startswith(match[0], end):  # a private-use character of the user's own
            continue
        marker_count += 1
        content = messages[index]["content"].strip() if index < len(messages) else ""
        if content and rendered.endswith(content, 0, end):
            offsets.setdefault(index, end - len(content))
    return offsets
