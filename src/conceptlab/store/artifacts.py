"""Store entries, and the views that expose them in a study's directory.

Every change is one rename, so concurrent writers need no lock, also on a network file system.
"""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from conceptlab.files import flush_to_disk, write_atomically, write_json
from conceptlab.store.digests import DigestCache
from conceptlab.store.migration import find_corrupt_keys
from conceptlab.store.provenance import (
    PROVENANCE_SUFFIX,
    Provenance,
    Result,
    get_provenance_path,
    read_result,
)

STORE_NAME = ".store"  # No study's name starts with a dot.
ENTRY_PROVENANCE = "provenance.json"
MAX_NAME_BYTES = 120


class ArtifactStore:
    def __init__(self, results_directory: Path) -> None:
        self.directory = results_directory / STORE_NAME
        self.staging_directory = self.directory / "staging"
        self.digests = DigestCache(self.directory / "digests")

    def get_entry_path(self, rule: str, wildcards: Mapping[str, str], key: str) -> Path:
        return self.directory / "entries" / rule / f"{_format_name(wildcards)}-{key}"

    def read_entry(self, path: Path) -> Result | None:
        return read_result(path / ENTRY_PROVENANCE, self.digests)

    def list_entry_paths(
        self, rule: str = "*", wildcards: Mapping[str, str] | None = None
    ) -> list[Path]:
        prefix = "" if wildcards is None else f"{_format_name(wildcards)}-"
        return sorted(self.directory.glob(f"entries/{rule}/{prefix}*"))

    def read_view(self, first_output: Path) -> Result | None:
        return read_result(get_provenance_path(first_output), self.digests)

    def list_views(self, study_directory: Path) -> list[Result]:
        """Return a study's views, without renamed copies and corrupt format-1 results."""
        views = [
            view
            for path in sorted(study_directory.rglob(f"*{PROVENANCE_SUFFIX}"))
            if (view := read_result(path, self.digests))
            and path == get_provenance_path(view.first_output)
        ]
        records = [(view.directory.relative_to(study_directory), view.provenance) for view in views]
        corrupt_keys = set(find_corrupt_keys(records))
        return [view for view in views if view.key not in corrupt_keys]

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield an empty directory for `commit`. It is removed if it is not committed."""
        directory = self.staging_directory / uuid4().hex
        directory.mkdir(parents=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def commit(
        self, staged: Path, provenance: Provenance, can_reuse: Callable[[Result], bool]
    ) -> Result:
        """Make `staged` the entry of its key, unless that is intact and `can_reuse` accepts it.

        Any other entry of that key is renamed, and stays until it is garbage-collected.
        """
        for name in provenance.outputs:
            flush_to_disk(staged / name)
        write_json(staged / ENTRY_PROVENANCE, provenance.to_record())
        path = self.get_entry_path(provenance.rule, provenance.wildcards, provenance.key)
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                return Result(staged.rename(path), provenance)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            existing = self.read_entry(path)
            if existing and can_reuse(existing) and existing.is_intact(self.digests):
                return existing
            with suppress(FileNotFoundError):
                path.rename(path.with_name(f"{path.name}.superseded-{uuid4().hex[:8]}"))

    def add_copy(self, result: Result, provenance: Provenance) -> Result:
        """Commit the files of `result` as the entry that `provenance` names."""
        is_entry = result.directory.is_relative_to(self.directory)
        copy_file = _link_or_copy if is_entry else shutil.copyfile
        with self.create_staging_directory() as staged:
            for name in provenance.outputs:
                copy_file(result.directory / name, staged / name)
            return self.commit(staged, provenance, lambda entry: entry.provenance == provenance)

    def import_views(self, study_directory: Path) -> int:
        """Store each intact view that has no intact entry, and return their number.

        A view that is a hard link, as earlier releases made them, becomes a copy.
        """
        count = 0
        for view in self.list_views(study_directory):
            provenance = view.provenance
            for name in provenance.outputs:
                with suppress(FileNotFoundError):
                    if (file := view.directory / name).lstat().st_nlink > 1:
                        _replace_with_copy(file, file)
            path = self.get_entry_path(provenance.rule, provenance.wildcards, view.key)
            entry = self.read_entry(path)
            if not (entry and entry.is_intact(self.digests)) and view.is_intact(self.digests):
                self.add_copy(view, provenance)
                count += 1
        return count


def write_view(entry: Result, directory: Path) -> None:
    """Copy `entry` to `directory`. The provenance comes last, and makes the view current.

    A link would pass a write to the view on to the entry, and to every other study's view.
    """
    names = entry.provenance.outputs
    for name in names:
        _replace_with_copy(entry.directory / name, directory / name)
    write_json(get_provenance_path(directory / names[0]), entry.provenance.to_record())


def _replace_with_copy(source: Path, target: Path) -> None:
    with write_atomically(target, sync=False) as temporary_path:  # a view's digests are verified
        shutil.copyfile(source, temporary_path)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # no hard links on this file system, or another user's file
        shutil.copyfile(source, target)


def _format_name(wildcards: Mapping[str, str]) -> str:
    name = re.sub(r"[^\w.]+", "_", "_".join(wildcards[key] for key in sorted(wildcards)))
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "result"
