"""Text files as streams of lines: decompressed, decoded and, if hard-wrapped, unwrapped."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import ftfy

from conceptlab.errors import InputError

MAX_FILE_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_LINE_CHARACTERS = 1_000_000
BLOCK_BYTES = 2**20
MAX_WRAP_WIDTH = 160
ENCODING_REMEDY = "Save the file as UTF-8."
# Reddit's dumps are compressed with `--long=31`, past the decoder's default limit of 27.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".bz2": bz2.open,
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".zst": partial(zstd.open, options=_ZSTD_OPTIONS),
}
DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError)
_SENTENCE_END = re.compile(r"""[.!?:…]["'”’)\]]*$""")


def check_size(path: Path, byte_count: int, row_count: int = 0, limit: int | None = None) -> None:
    limit = limit or MAX_FILE_BYTES
    if byte_count > limit:
        raise InputError(f"{path}: its data is larger than {limit // 2**30} GB. Use a sample.")
    if row_count > MAX_ROWS:
        raise InputError(f"{path}: it has over {MAX_ROWS:,} rows. Use a sample.")


class TextFile:
    """Construction scans the bytes, so that a file past a limit is refused before any parsing."""

    def __init__(self, path: Path) -> None:
        self.path, sample, byte_count, line_count = path, b"", 0, 0
        with self._open_bytes() as stream:
            while block := stream.read(BLOCK_BYTES) + stream.readline(4 * MAX_LINE_CHARACTERS):
                byte_count, line_count = byte_count + len(block), line_count + block.count(b"\n")
                check_size(path, byte_count, line_count)
                sample = sample or (b"" if block.isascii() else block)
        # The padding completes UTF-16's last code unit.
        self._encoding = ftfy.guess_bytes(sample + b" " * (len(sample) % 2))[1]

    def open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open_bytes(), self._encoding)

    def iter_lines(self) -> Iterator[str]:
        with self.open() as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for row_number, line in enumerate(lines, start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{self.path}, row {row_number}: over {MAX_LINE_CHARACTERS:,} characters."
                    )
                if "\0" in line:
                    raise InputError(
                        f"{self.path}, row {row_number}: it has a NUL byte, as binary data or "
                        f"UTF-16 without a byte-order mark does. {ENCODING_REMEDY}"
                    )
                yield line.removeprefix("\ufeff")

    def _open_bytes(self) -> BinaryIO:
        return DECOMPRESSORS.get(self.path.suffix.lower(), open)(self.path, "rb")


def find_wrap_width(lines: Sequence[str]) -> int | None:
    """Return the width at which `lines` are hard-wrapped, or None if each is a document."""
    texts = [line.strip() for line in lines]
    pairs = [(line, following) for line, following in pairwise(texts) if line and following]
    if not pairs:
        return None
    width = sorted(len(line) for line, _ in pairs)[len(pairs) * 9 // 10]
    breaks = [b for a, b in pairs if _is_full(a, b, width) and not _SENTENCE_END.search(a)]
    is_wrapped = (
        width <= MAX_WRAP_WIDTH
        and len(breaks) > 0.4 * len(pairs)
        and sum(line[0].islower() for line in breaks) > len(breaks) / 2
        and sum(bool(re.search(r"[.!?]\W*(\s|$)", line)) for line in texts) > len(pairs) / 10
    )
    return width if is_wrapped else None


def iter_paragraphs(lines: Iterable[str], width: int) -> Iterator[tuple[int, str]]:
    """Yield each paragraph of text that is wrapped at `width`, with its first line's number."""
    parts: list[str] = []
    first_number = 0
    for number, line in enumerate(map(str.strip, lines), start=1):
        is_closed = parts and _SENTENCE_END.search(parts[-1])
        if parts and (not line or (is_closed and not _is_full(parts[-1], line, width))):
            yield first_number, _join_lines(parts)
            parts = []
        if line:
            first_number = first_number if parts else number
            parts.append(line)
    if parts:
        yield first_number, _join_lines(parts)


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) + 1 + len(following.split()[0]) > 0.85 * width


def _join_lines(lines: Sequence[str]) -> str:
    return re.sub(r"(?<=\w-)\n", "", "\n".join(lines)).replace("\n", " ")
