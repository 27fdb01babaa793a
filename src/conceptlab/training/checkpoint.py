"""Checkpoint files, and SIGTERM handling."""

import logging
import signal
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from conceptlab.files import write_atomically
from conceptlab.store.resume import request_verifier

log = logging.getLogger(__name__)


class CheckpointManager:
    """Keeps the last two checkpoints, so that a corrupt one costs one interval."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def save(self, step: int, state: dict[str, Any]) -> None:
        request_verifier.get()()  # a state that may come from changed files is never saved
        with (
            write_atomically(self._directory / f"step-{step:08d}.pt") as temporary_path,
            temporary_path.open("wb") as file,
        ):
            torch.save(state, file)
        for path in self._list_newest_first()[2:]:
            path.unlink()

    def load(self) -> dict[str, Any] | None:
        for path in self._list_newest_first():
            if _has_valid_checksums(path):
                return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
            log.warning("Skipping the corrupt checkpoint %s", path)
            path.unlink(missing_ok=True)
        return None

    def _list_newest_first(self) -> list[Path]:
        return sorted(self._directory.glob("step-*.pt"), reverse=True)


def _has_valid_checksums(path: Path) -> bool:
    """torch.save writes a zip with checksums, which torch.load does not verify."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, FileNotFoundError:  # another rank has removed it
        return False


@contextmanager
def catch_sigterm() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets instead of terminating the process."""
    requested = threading.Event()
    previous = signal.signal(signal.SIGTERM, lambda *_: requested.set())
    try:
        yield requested
    finally:
        signal.signal(signal.SIGTERM, previous)
