"""The format of a chat model's list of synonyms, and its parser."""

import re
from collections.abc import Sequence

from conceptlab.config.concepts import SYSTEM_PROMPT

# Appendix A's `[item1, item2]`. It is bounded, so a constrained reply cannot loop for ever.
_ITEM = r"[A-Za-z][a-z-]{0,19}( [a-z][a-z-]{0,19}){0,2}"
LIST_PATTERN = rf"\[({_ITEM}(, {_ITEM}){{0,9}})?\]"
# Other languages need capitals, long compounds, and Latin, Greek, Cyrillic or Hangul letters.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏΆΈ-ΊΌΎ-ΡΣ-ώЀ-џ가-힣"
_WORD = f"[{_LETTERS}][{_LETTERS}'-]{{0,39}}"
_PHRASE = f"{_WORD}( {_WORD}){{0,2}}"
NON_ENGLISH_LIST_PATTERN = rf"\[({_PHRASE}(, {_PHRASE}){{0,9}})?\]"

_ECHO = re.compile(r"\W*items? ?\d*\W+|items? ?\d+|.*\n.*", re.IGNORECASE | re.DOTALL)
_MAX_SYNONYM_WORDS = 5  # words; anything longer is a sentence
_MAX_BARE_ITEM_WORDS = 2


def parse_reply(text: str, finished: bool) -> list[str] | None:
    """Return the items of `text`, or None if it is truncated, a refusal, an echo or no list."""
    if not finished:
        return None
    lists = [_split_items(inside) for inside in re.findall(r"\[([^\[\]]*)\]", text)]
    if lists:
        return next(
            (retained for retained in map(_filter_invalid_items, lists) if retained is not None),
            None,
        )
    # Without brackets, only a line of short items can be told from prose.
    items = _split_items(text)
    is_list = items[1:] and all(len(item.split()) <= _MAX_BARE_ITEM_WORDS for item in items)
    return _filter_invalid_items(items) if is_list else None


def _filter_invalid_items(items: Sequence[str]) -> list[str] | None:
    """Drop refusals and prompt fragments from `items`. Return None if nothing else remains."""
    retained = [item for item in items if not is_invalid_item(item)]
    return retained if retained or not items else None


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]


def is_invalid_item(item: str) -> bool:
    words = item.split()
    quoted = len(words) > 1 and item.lower() in SYSTEM_PROMPT.lower()
    is_echo = quoted or re.search("synonym|hypernym", item.lower()) or _ECHO.fullmatch(item)
    return bool(is_echo) or len(words) > _MAX_SYNONYM_WORDS
