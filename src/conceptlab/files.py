"""Atomic writes, content hashes and file patterns."""

import glob
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

# Hidden files, job markers such as _SUCCESS, Office's lock files, and notes about the data.
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.|$)", re.IGNORECASE)
_SAVED_SHARD = re.compile(r"data-\d+-of-\d+\.arrow")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")


def expand_path(pattern: Path) -> list[Path]:
    """Return the data files under a directory or glob, sorted. If there is none, [`pattern`]."""
    if pattern.is_file():
        return [pattern]
    base = next((path for path in (pattern, *pattern.parents) if path.is_dir()), pattern)
    relative = "**" if base == pattern else str(pattern.relative_to(base))
    names = map(Path, glob.glob(relative, root_dir=base, recursive=True))  # noqa: PTH207
    paths = [base / name for name in names if not any(map(_NOT_DATA.match, name.parts))]
    return sorted(filter(_is_data_file, paths)) or [pattern]


def _is_data_file(path: Path) -> bool:
    """Of a directory from `Dataset.save_to_disk`, only the shards are data."""
    is_saved = all(path.with_name(name).is_file() for name in ("state.json", "dataset_info.json"))
    return path.is_file() and (not is_saved or bool(_SAVED_SHARD.fullmatch(path.name)))


def get_file_format(path: Path) -> str:
    """Return the suffixes that select a reader for `path`, such as ".tsv" or ".jsonl.gz"."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix in _COMPRESSION_SUFFIXES else suffix


def get_cache_directory() -> Path:
    """Return the user's cache directory, which all studies share."""
    from platformdirs import user_cache_path  # a job's client does not need it

    return Path(os.environ.get("CONCEPTLAB_CACHE") or user_cache_path("conceptlab"))


def flush_to_disk(path: Path) -> None:
    """Flush `path`, so that a full disk is reported now and a rename survives a power cut."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def write_atomically(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        yield temporary_path
        if sync:
            flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty directory that is renamed to `directory` if the block succeeds."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
        temporary_path = Path(scratch) / directory.name
        temporary_path.mkdir(mode=0o755)
        yield temporary_path
        temporary_path.rename(directory)


def write_json(path: Path, value: Any, sync: bool = True) -> None:
    with write_atomically(path, sync) as temporary_path:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def hash_json(value: Any) -> str:
    """Return the truncated SHA-256 of JSON-serialized `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_empty_directories(root: Path) -> None:
    for directory, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            Path(directory).rmdir()
