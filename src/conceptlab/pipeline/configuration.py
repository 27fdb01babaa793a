"""The config that the Snakefile gets, and the directory that its paths start from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from conceptlab.config.loading import expand_variables, read_yaml
from conceptlab.config.presets import resolve_config
from conceptlab.pipeline.paths import PROJECT_DIRECTORY, STUDY_FILE


def get_working_directory(config_files: Iterable[Path]) -> Path:
    """Return the directory that paths start from: that of a conceptlab.yaml, else the current."""
    study_files = (Path(path).absolute() for path in config_files if Path(path).name == STUDY_FILE)
    return next((path.parent for path in study_files), Path.cwd())


def read_config(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return config/config.yaml with `overrides`, from `--configfile` and `--config`, on top."""
    defaults = read_yaml(PROJECT_DIRECTORY / "config/config.yaml")
    return dict(expand_variables(resolve_config(defaults, overrides)))
