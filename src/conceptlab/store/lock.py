"""One writer for each study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from conceptlab.errors import InputError
from conceptlab.store.artifacts import STORE_NAME


@contextmanager
def lock_study(study_directory: Path) -> Iterator[None]:
    """Hold the study's lock, from any working directory. It ends with the process."""
    lock = FileLock(study_directory.parent.absolute() / STORE_NAME / "locks" / study_directory.name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Directory cannot be locked: another run or `conceptlab accept` is writing to "
            f"{study_directory}. Wait until it has ended, or set another `study`."
        ) from None
    except OSError as error:
        raise InputError(f"Directory cannot be locked: {error}. Check `results_dir`.") from None
    try:
        yield
    finally:
        lock.release()
