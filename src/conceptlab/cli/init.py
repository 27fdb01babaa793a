"""`conceptlab init`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from conceptlab.errors import InputError
from conceptlab.pipeline.paths import PROJECT_DIRECTORY, STUDY_FILE

TEMPLATES = {
    STUDY_FILE: "config/starter.yaml",
    "conceptlab.schema.json": "config/schema.json",
    "examples": "examples",
    "slurm": "slurm",
}


def create_study(directory: Annotated[Path, typer.Argument(help="The study's directory.")]) -> None:
    """Start a study: write a config, example data and a SLURM profile."""
    existing = [name for name in TEMPLATES if (directory / name).exists()]
    if existing or directory.is_file():
        raise InputError(
            f"{directory.joinpath(*existing[:1])} already exists. Name another directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    for name, template in TEMPLATES.items():
        source = PROJECT_DIRECTORY / template
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, directory / name)
    print(f"Wrote {directory / STUDY_FILE}. In that directory, run: conceptlab run --cores 2")
