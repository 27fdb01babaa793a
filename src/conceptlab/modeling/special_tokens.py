"""Special-token strings in a user's text, which are encoded as plain text.

In an escaped string, every special-token string is a control token. Escaping replaces the first
character of the others with a private-use character, so it preserves character offsets.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from conceptlab.components.rendered_texts import RenderedTextCounter

FIRST_ESCAPE_CODE_POINT = 0x10F000


class SpecialTokens:
    def __init__(self, tokenizer: Any) -> None:
        added = tokenizer.added_tokens_decoder.items()
        self.strings: dict[int, str] = {i: token.content for i, token in added if token.special}
        alternatives = "|".join(map(re.escape, self.strings.values())) or "(?!)"
        self._pattern = re.compile(alternatives)
        self._first_character = re.compile(f"(?={alternatives}).", re.DOTALL)
        characters = sorted({string[0] for string in self.strings.values()})
        self._escapes = {c: chr(i) for i, c in enumerate(characters, FIRST_ESCAPE_CODE_POINT)}

    def escape(self, value: Any) -> Any:
        """Escape a string, or all strings in nested lists and mappings."""
        if isinstance(value, str):
            if not self._pattern.search(value):
                return value
            return self._first_character.sub(lambda match: self._escapes[match[0]], value)
        if isinstance(value, Mapping):
            return {key: self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list | tuple) else value

    def unescape(self, text: str) -> str:
        for character, escape in self._escapes.items():
            text = text.replace(escape, character)
        return text

    def reject_rendered_texts(self, texts: Sequence[str], source: str) -> None:
        """Raise `InputError` if most of `texts` begin or end with a special token."""
        counter = RenderedTextCounter(self._pattern.pattern)
        counter.add(texts)
        counter.check(source)
