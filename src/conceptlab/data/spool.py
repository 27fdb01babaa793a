"""Texts in a temporary file, so that memory does not follow the size of the input."""

import tempfile
from array import array
from contextlib import AbstractContextManager
from pathlib import Path


class TextSpool(AbstractContextManager["TextSpool"]):
    def __init__(self, directory: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._offsets = array("q", [0])

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def append(self, text: str) -> int:
        """Store `text`, and return its index. All calls must precede the first `read`."""
        self._offsets.append(self._offsets[-1] + self._file.write(text.encode()))
        return len(self._offsets) - 2

    def read(self, index: int) -> str:
        self._file.seek(self._offsets[index])
        return self._file.read(self._offsets[index + 1] - self._offsets[index]).decode()
