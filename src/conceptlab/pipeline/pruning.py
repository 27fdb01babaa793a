"""Removing from a study's directory the views that its config no longer plans."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from conceptlab.pipeline.paths import REPLY_CACHE_DIRECTORY, get_live_directory
from conceptlab.pipeline.planner import PlannedJob
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.garbage import RUNS_DIRECTORY
from conceptlab.store.provenance import Provenance, Result, get_provenance_path
from conceptlab.store.resume import RESUME_DIRECTORY
from conceptlab.training.tracking import METRICS_FILE

MODIFIED_DIRECTORY = "modified"
RESTORE_LOG_SUFFIX = ".restore.log"
_SKIPPED_DIRECTORIES = (RUNS_DIRECTORY, RESUME_DIRECTORY, REPLY_CACHE_DIRECTORY)
Locator = Callable[[Provenance], Iterable[Path]]
"""Returns the directories in which a run writes the result with this provenance."""


class PruningSummary(NamedTuple):
    removed_count: int
    moved_paths: list[Path]
    """The new paths of files whose content was in no entry."""

    def describe(self) -> str:
        lines = [f"An edited result that is no longer planned is now {p}" for p in self.moved_paths]
        if self.removed_count:
            lines.append(
                f"Removed {self.removed_count} file(s) that this config no longer plans. Their "
                "results stay in the store until `conceptlab gc`."
            )
        return "".join(f"{line}\n" for line in lines)


def remove_unplanned_views(
    store: ArtifactStore,
    study_directory: Path,
    jobs: Collection[PlannedJob],
    locate: Locator,
    is_retained: Callable[[Result], bool],
) -> PruningSummary:
    """Remove the results, logs and live metrics that earlier runs wrote and `jobs` do not write.

    A file is a result only at the path where a run writes it, so a user's copies stay. It is
    deleted only if an entry has its content. A result that was edited is moved into the store.
    """
    paths = _list_unplanned_files(study_directory, jobs)
    if not paths:
        return PruningSummary(0, [])

    def locate_in_point(provenance: Provenance) -> list[Path]:
        return [_strip_point(directory, study_directory) for directory in locate(provenance)]

    entries = filter(None, map(store.read_entry, store.list_entry_paths()))
    stored_copies, provenance_names = _index_entries(entries, locate_in_point)
    view_files = set()
    for view in store.list_views(study_directory):
        provenance_path = get_provenance_path(view.first_output)
        files = {provenance_path, *(view.directory / name for name in view.output_digests)}
        if is_retained(view):
            paths -= files
        elif _strip_point(view.directory, study_directory) in locate_in_point(view.provenance):
            view_files |= files
            provenance_names.add(_strip_point(provenance_path, study_directory))

    removed, moved = [], {}
    backup_directory = store.directory / MODIFIED_DIRECTORY / study_directory.name
    backup_directory /= datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")
    for path in sorted(paths):
        name = _strip_point(path, study_directory)
        candidates = stored_copies.get(name, [])
        if name in provenance_names or _is_stored(store, path, candidates):
            removed.append(path)
        elif path in view_files or _has_provenance_file(path, candidates):
            moved[path] = backup_directory / path.relative_to(study_directory)
    records = [path for path in paths if _is_job_record(path, _strip_point(path, study_directory))]
    for path, backup in moved.items():
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, backup)
    for path in (*removed, *records):
        path.unlink(missing_ok=True)
    for path in (*removed, *moved, *records):
        _remove_empty_parents(path, study_directory)
    return PruningSummary(len(removed), [*moved.values()])


def _list_unplanned_files(study_directory: Path, jobs: Collection[PlannedJob]) -> set[Path]:
    planned: set[str] = set()
    skipped = {str(study_directory / name) for name in _SKIPPED_DIRECTORIES}
    for job in jobs:
        first_output, log = Path(job.first_output), job.definition.log
        planned.update(job.definition.output_paths)
        planned.update([log, log.removesuffix(".log") + RESTORE_LOG_SUFFIX])
        planned.add(str(get_provenance_path(first_output)))
        if "curve" in job.definition.outputs:
            skipped.add(str(get_live_directory(study_directory, first_output)))
    paths: set[str] = set()
    for directory, subdirectories, names in os.walk(study_directory):
        subdirectories[:] = [n for n in subdirectories if f"{directory}/{n}" not in skipped]
        paths.update(f"{directory}/{name}" for name in names)
    return {path for path in map(Path, paths - planned) if not path.is_symlink()}


def _index_entries(
    entries: Iterable[Result], locate: Locator
) -> tuple[dict[Path, list[Result]], set[Path]]:
    """Return the entries by the names of their views' files, and the names of their provenance."""
    by_name, provenance_names = defaultdict(list), set()
    for entry in entries:
        for directory in locate(entry.provenance):
            provenance_names.add(get_provenance_path(directory / entry.provenance.outputs[0]))
            for name in entry.provenance.outputs:
                by_name[directory / name].append(entry)
    return by_name, provenance_names


def _strip_point(path: Path, study_directory: Path) -> Path:
    parts = path.relative_to(study_directory).parts
    return Path(*parts[2:]) if parts[:1] == ("sweep",) and parts[1:] else Path(*parts)


def _is_stored(store: ArtifactStore, path: Path, entries: Collection[Result]) -> bool:
    digest = store.digests.get_digest(path) if entries else None
    return any(
        entry.output_digests[path.name] == digest and entry.is_intact(store.digests)
        for entry in entries
    )


def _has_provenance_file(path: Path, entries: Iterable[Result]) -> bool:
    """Return whether a provenance file, even a corrupt one, marks `path` as a view's file."""
    first_outputs = (path.with_name(entry.first_output.name) for entry in entries)
    return any(get_provenance_path(each).exists() for each in first_outputs)


def _is_job_record(path: Path, name: Path) -> bool:
    """Return whether `path`, or `name` below its study or point, is a job's log or metrics."""
    if name.parts[:1] == ("live",):
        return path.name == METRICS_FILE or path.name.startswith("events.out.tfevents.")
    if name.parts[:1] != ("logs",) or path.suffix != ".log":
        return False
    with path.open("rb") as file:
        return path.name.endswith(RESTORE_LOG_SUFFIX) or file.read(12) == b"Started key="


def _remove_empty_parents(path: Path, study_directory: Path) -> None:
    with suppress(OSError):
        for parent in path.relative_to(study_directory).parents[:-1]:
            (study_directory / parent).rmdir()
