"""Finding and deleting what no study uses."""

import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from conceptlab.files import read_json
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.resume import CHECKPOINT_DIRECTORY, RESUME_DIRECTORY, get_resume_directory

RUNS_DIRECTORY = ".runs"
# A killed run leaves its requests and staged files. A live one may wait this long in a queue.
ABANDONED_AFTER_SECONDS = 14 * 24 * 3600


class Garbage(NamedTuple):
    path: Path
    size: int
    """The bytes that deleting it frees. A file with another hard link frees none."""


def find_garbage(store: ArtifactStore, planned_entries: Collection[Path]) -> list[Garbage]:
    """Return the entries that no study's view, no run in progress and no planned job refers to."""
    results_directory, used = store.directory.parent, set(planned_entries)
    leftovers = [*store.staging_directory.glob("*")]
    for study in (path for path in results_directory.glob("[!.]*") if path.is_dir()):
        for view in store.list_views(study):
            provenance = view.provenance
            used.add(store.get_entry_path(provenance.rule, provenance.wildcards, view.key))
        for run in study.glob(f"{RUNS_DIRECTORY}/*"):
            leftovers.append(run)
            if not _is_abandoned(run):
                with suppress(FileNotFoundError):  # the run has just ended
                    used.update(store.directory / name for name in read_json(run / "entries.json"))
    unused = [path for path in store.list_entry_paths() if path not in used]
    return [Garbage(p, _measure_size(p)) for p in (*unused, *filter(_is_abandoned, leftovers))]


def find_unneeded_checkpoints(
    study_directory: Path, pending_outputs: Iterable[str]
) -> list[Garbage]:
    """Return a study's abandoned checkpoints, except those of the jobs of `pending_outputs`."""
    needed = {get_resume_directory(study_directory, Path(path)) for path in pending_outputs}
    paths = sorted(study_directory.glob(f"{RESUME_DIRECTORY}/**/{CHECKPOINT_DIRECTORY}"))
    unneeded = (path for path in paths if needed.isdisjoint(path.parents) and _is_abandoned(path))
    return [Garbage(path, _measure_size(path)) for path in unneeded]


def delete_garbage(store: ArtifactStore, garbage: Iterable[Garbage]) -> None:
    """Delete each path after a rename, so that a reader sees a whole entry or none."""
    store.staging_directory.mkdir(parents=True, exist_ok=True)
    for path, _ in garbage:
        with suppress(FileNotFoundError):
            shutil.rmtree(shutil.move(path, store.staging_directory / uuid4().hex))


def _is_abandoned(path: Path) -> bool:
    return path.exists() and time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS


def _measure_size(directory: Path) -> int:
    stats = (path.stat() for path in directory.rglob("*") if path.is_file())
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)
