"""The refusal of texts to which a chat template has already been applied."""

import re
from collections.abc import Iterable

from conceptlab.errors import InputError

CHAT_MARKERS = r"<[|｜][^\s<>|｜]{1,40}[|｜]>|\[/?INST\]|<(?:start|end)_of_turn>|<bos>"
"""The special tokens of common chat templates, for when no tokenizer is at hand."""
_EDGE_CHARACTERS = 200


class RenderedTextCounter:
    """Counts the texts that begin or end with a match of `pattern`."""

    def __init__(self, pattern: str = CHAT_MARKERS) -> None:
        self._start = re.compile(rf"\s*(?:<s>\s*)?({pattern})")
        self._end = re.compile(rf"({pattern})\s*\Z")
        self._text_count = self._rendered_count = 0
        self._token = ""

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._text_count += 1
            start = max(0, len(text) - _EDGE_CHARACTERS)
            if match := self._start.match(text) or self._end.search(text, start):
                self._rendered_count += 1
                self._token = self._token or match[1]

    def check(self, source: str) -> None:
        """Raise `InputError` if most texts are rendered."""
        if 2 * self._rendered_count > self._text_count:
            raise InputError(
                f"{source}: {self._rendered_count} of {self._text_count} texts are already "
                f"rendered with special tokens such as {self._token}, which would be trained and "
                "scored as plain text. Give conversations as lists of messages with `role` and "
                "`content`, in a column `messages` (in a study, with `text_column: messages`). "
                "Give other texts without special tokens."
            )
