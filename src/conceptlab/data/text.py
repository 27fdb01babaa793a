"""Cleaning, comparing and ordering texts."""

import hashlib
import html
import re
import unicodedata
from contextlib import suppress
from fractions import Fraction

import ftfy

_ENTITY = re.compile(r"&#?\w+;")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\ufeff\ud800-\udfff]")
# Only HTML's own tag names, so that "<email>" and "a<b and c>d" stay text.
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*\s*/?>"""
_BLOCK_TAG = re.compile(
    r"</?(?:p|div|h[1-6]|[uod]l|li|d[dt]|table|t[rdh]|thead|tbody|blockquote|pre|hr|html|body|head"
    rf"|title|meta|section|article|header|footer|figure|figcaption|center){_ATTRIBUTES}",
    re.IGNORECASE,
)
_INLINE_MARKUP = re.compile(
    r"<(script|style)\b[^<>]*>.{0,100000}?</\1>|<!--.{0,10000}?-->|<!doctype[^<>]*>"
    rf"|</?(?:[abius]|em|strong|span|font|img|su[bp]|small|code|mark|del|ins|cite){_ATTRIBUTES}",
    re.IGNORECASE | re.DOTALL,
)
_LINE_BREAK_TAG = re.compile(r"<br\s*/?>", re.IGNORECASE)
_MARKDOWN = re.compile(
    r"!?\[([^\[\]\n]*)\]\((?:https?:|[/#.])[^\s()]*\)|(?<!\w)\*\*(?=\w)([^*\n]+)\*\*"
    r"|^(?:#{1,6}|>+|[-*•]) +|^```.*",
    re.MULTILINE,
)
_PARAGRAPH_BREAK = re.compile(rf"\n\s*\n|{_BLOCK_TAG.pattern}", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9]{1,100}(?:\.[0-9]{0,100})?(?:e[-+]?[0-9]{1,2})?")
_WORD = re.compile(r"[^\W_]+")


def clean_text(text: str) -> str:
    """Return `text` as one NFC line without HTML, mojibake, ANSI codes or control characters."""
    if "<" in text:
        text = _LINE_BREAK_TAG.sub(" ", _BLOCK_TAG.sub(" ", _INLINE_MARKUP.sub("", text)))
    if "&" in text:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    return " ".join(repair_characters(text).split())


def repair_characters(text: str) -> str:
    """Return `text` in NFC, without mojibake, ANSI codes or control characters."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", ftfy.fix_encoding(text)))
    return text if text.isprintable() else _INVISIBLE.sub("", text)


def split_paragraphs(document: str) -> list[str]:
    """Return the cleaned paragraphs and HTML blocks of `document`, without Markdown's markers."""
    if "<" in document:
        document = _INLINE_MARKUP.sub("", document)
    if not document[:1].isalnum() or "\n" in document or "](" in document or "**" in document:
        document = _MARKDOWN.sub(r"\1\2", document)
    parts = _PARAGRAPH_BREAK.split(document) if "<" in document or "\n" in document else [document]
    return [*filter(None, map(clean_text, parts))]


def split_words(text: str) -> list[str]:
    """Return the words of `text` for comparison: case-folded, and without punctuation."""
    return _WORD.findall(re.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold()))


def normalize_text(text: str) -> str:
    """Return a deduplication key that ignores case, digit values and punctuation."""
    return re.sub(r"\d+", "0", "".join(split_words(text)))


def normalize_label(value: str) -> str:
    """Return a comparison key for a label. Spreadsheets and pandas write 1 as 1.0."""
    plain = unicodedata.normalize("NFKC", clean_text(value)).casefold().removesuffix(".")
    with suppress(ValueError):
        return f"{float(plain):.15g}"
    return plain


def normalize_group_id(value: str) -> str:
    """Return a comparison key for a group or document id, or "" for a missing one.

    Case is ignored, and so is a number's notation: 17, 17.0, 017 and 1.7e1 are one id. Integers of
    any length stay exact.
    """
    plain = unicodedata.normalize("NFKC", clean_text(value)).casefold()
    if _NUMBER.fullmatch(plain):
        return str(Fraction(plain))
    return plain


def hash_text(text: str, seed: int) -> int:
    """Return a 63-bit number that depends only on `text` and `seed`."""
    digest = hashlib.blake2b(f"{seed}:{text}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
