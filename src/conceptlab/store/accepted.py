"""A study's record of the earlier results that it has accepted."""

from collections.abc import Mapping
from pathlib import Path

from conceptlab.files import read_json, write_json

ACCEPTED_FILE = "accepted.json"


def read_accepted_keys(study_directory: Path) -> dict[str, str]:
    """Return the key of each accepted result, by the key of the job that it stands for."""
    try:
        return dict(read_json(study_directory / ACCEPTED_FILE))
    except FileNotFoundError, NotADirectoryError, ValueError:  # `accept` writes it again
        return {}


def write_accepted_keys(study_directory: Path, keys: Mapping[str, str]) -> None:
    if keys:
        write_json(study_directory / ACCEPTED_FILE, keys)
    else:
        (study_directory / ACCEPTED_FILE).unlink(missing_ok=True)
