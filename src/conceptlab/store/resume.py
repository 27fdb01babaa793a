"""Where a job saves its state between attempts, and the check that precedes each save."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

RESUME_DIRECTORY = "resume"
CHECKPOINT_DIRECTORY = "checkpoints"

request_verifier: ContextVar[Callable[[], object]] = ContextVar(
    "request_verifier", default=lambda: None
)
"""Raises if the running job's inputs, files or code differ from the planned ones."""


def get_resume_directory(study_directory: Path, first_output: Path) -> Path:
    """Return the directory that holds a job's saved states, one subdirectory for each key."""
    return study_directory / RESUME_DIRECTORY / first_output.relative_to(study_directory)
