"""A row of a user's data set, as a `Sample`."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from conceptlab.components.messages import normalize_messages
from conceptlab.errors import InputError
from conceptlab.integrations.annotate_rows import COLUMN
from conceptlab.modeling.samples import MessageTarget, Sample

TEMPLATE_COLUMNS = ("tools", "chat_template_kwargs")


class RowFormat(NamedTuple):
    """`columns` hold the text, in order. `eos_token` is the encoder's to append."""

    columns: tuple[str, ...]
    eos_token: str
    uses_concepts: bool

    def read_sample(self, row: Mapping[str, Any]) -> Sample | None:
        """Return None for a row whose text is null, or whose conversation is empty."""
        values = [row[column] for column in self.columns]
        if None in values or [] in values:
            return None
        kinds = {type(value) for value in values}
        if kinds not in ({str}, {list}):
            raise InputError(
                f"A row has {reprlib.repr(dict(zip(self.columns, values, strict=True)))}; "
                "expected only strings, or only lists of messages."
            )
        parts = [[value] if isinstance(value, str) else value for value in values]
        messages = [message for part in parts for message in part]
        if kinds == {str}:
            messages[-1] = messages[-1].removesuffix(self.eos_token)
        prompt_count = len(parts[0]) if len(parts) == 2 else 0
        concepts = (row[COLUMN] or []) if self.uses_concepts else []
        targets = [self._read_target(concept, messages, prompt_count) for concept in concepts]
        arguments = {
            name: json.loads(value) if isinstance(value, str) else value
            for name in TEMPLATE_COLUMNS
            if (value := row.get(name))
        }
        arguments |= arguments.pop("chat_template_kwargs", {})
        arguments = {name: value for name, value in arguments.items() if value is not None}
        return Sample(messages, targets, prompt_count, arguments)

    def _read_target(
        self, concept: Mapping[str, Any], messages: list[Any], prompt_count: int
    ) -> MessageTarget:
        field, start, end = concept["field"], concept["start"], concept["end"]
        index = max(concept["message"], 0) + (prompt_count if field == "completion" else 0)
        word, *substitutes = concept["members"]
        is_same_format = (field in ("prompt", "completion")) == (len(self.columns) == 2)
        text = _get_content(messages[index]) if is_same_format and index < len(messages) else ""
        if text[start:end] != word:
            raise InputError(
                f"`{COLUMN}` has the target {word!r} at {start}:{end} of {field!r}, but "
                f"{' and '.join(map(repr, self.columns))} has {text[start:end]!r} there. "
                "Call conceptlab.annotate after the last change to the text."
            )
        return MessageTarget(index, start, end, substitutes, concept.get("weights") or None)


def _get_content(message: Any) -> str:
    return message if isinstance(message, str) else normalize_messages([message])[0]["content"]
