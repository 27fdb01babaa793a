"""The sentences of a document, with the offsets of their characters in it."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from conceptlab.languages.segmentation import split_sentences

_FENCE = r"(?P<fence>`{3,}|~{3,})[^`\n]*\n[\s\S]*?(?:^[ \t]*(?P=fence)[`~]*|\Z)"
_CODE_BLOCK = re.compile(rf"^[ \t]*{_FENCE}", re.MULTILINE)
# An empty line, the marker of a heading, list item or quotation, or the start of a table's row.
_PARAGRAPH_BREAK = re.compile(
    r"\n[^\S\n]*\n|^[ \t]*(?:(?:#{1,6}|[-*+•>]|\d{1,3}[.)])[ \t]|(?=\|))", re.MULTILINE
)
_HEADING = re.compile(r"^[ \t]*#{1,6}[ \t].*", re.MULTILINE)
_INLINE_MARKUP = re.compile(r"`[^`]+`|</?\|?[A-Za-z][^<>]{0,200}>")
_GRAPHEME = regex.compile(r"\X")
_WORD = re.compile(r"\S+")
# Text without punctuation is cut into parts of at most 2,000 characters, to bound memory.
_SENTENCE_PART = re.compile(r"\S(?:.{0,1999}(?= |$)|.{1999})")


class LocatedSentence(NamedTuple):
    text: str
    """In NFC, with one space between words."""
    offsets: Sequence[int]
    """The index in the document of each character of `text`, and of its end."""


def iter_sentences(document: str, language: str) -> Iterator[LocatedSentence]:
    """Yield the sentences outside fenced code blocks. A single line break does not end one."""
    for start, end in _iter_paragraph_spans(document):
        paragraph, offsets = _normalize_paragraph(document, start, end)
        position = 0
        for sentence in split_sentences(paragraph, language) if paragraph else ():
            for part in _SENTENCE_PART.findall(sentence):
                position = paragraph.index(part, position) + len(part)
                yield LocatedSentence(part, offsets[position - len(part) : position + 1])


def list_code_blocks(document: str) -> list[str]:
    return [match[0] for match in _CODE_BLOCK.finditer(document)]


def is_in_markup(sentence: str, offset: int) -> bool:
    """Return whether `sentence[offset]` is in inline code, an HTML tag or a control token."""
    if "`" not in sentence and "<" not in sentence:
        return False
    return any(match.start() <= offset < match.end() for match in _INLINE_MARKUP.finditer(sentence))


def _iter_paragraph_spans(document: str) -> Iterator[tuple[int, int]]:
    patterns = (_CODE_BLOCK, _PARAGRAPH_BREAK)
    gaps = [match.span() for pattern in patterns for match in pattern.finditer(document)]
    gaps += [(match.end(), match.end()) for match in _HEADING.finditer(document)]
    start = 0
    for gap_start, gap_end in [*sorted(gaps), (len(document), len(document))]:
        if start < gap_start:
            yield start, gap_start
        start = max(start, gap_end)


def _normalize_paragraph(document: str, start: int, end: int) -> tuple[str, Sequence[int]]:
    """Return the `text` and `offsets` of a `LocatedSentence` for `document[start:end]`."""
    text = " ".join(document[start:end].split())
    is_composed = unicodedata.is_normalized("NFC", text)
    if is_composed and len(text) == end - start:
        return text, range(start, end + 1)
    parts, offsets = [], list[int]()
    for word in _WORD.finditer(document, start, end):
        units = [word] if is_composed else _GRAPHEME.finditer(document, *word.span())
        for unit in units:
            parts.append(unicodedata.normalize("NFC", unit[0]))
            offsets += (min(unit.start() + i, unit.end() - 1) for i in range(len(parts[-1])))
        parts.append(" ")
        offsets.append(word.end())
    return "".join(parts[:-1]), offsets
