"""What a run's controller passes on to its cluster jobs and to its other passes."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from conceptlab.config.study import Study
from conceptlab.files import read_json, write_json
from conceptlab.pipeline.request import RUN_VARIABLE
from conceptlab.pipeline.supervision import supervision
from conceptlab.store.garbage import RUNS_DIRECTORY

FIRST_PASS_VARIABLE = "CONCEPTLAB_FIRST_PASS"
RUN_FILE = "run.json"


def read_frozen_run(is_controller: bool) -> dict[str, Any]:
    """Return what the run that started this process has frozen, or {} if there is none."""
    directory = os.environ.get(FIRST_PASS_VARIABLE if is_controller else RUN_VARIABLE)
    return read_json(Path(directory, RUN_FILE)) if directory else {}


class Run:
    def __init__(self, study_directory: str, frozen: dict[str, Any]) -> None:
        self.directory = Path(study_directory, RUNS_DIRECTORY, uuid4().hex).absolute()
        self.frozen = frozen
        self.failed_tasks: list[str] = frozen.get("failed_tasks", [])
        """The tasks whose rows the first pass could not prepare. `find_overlaps` omits them."""
        self.has_failed_datasets: bool = frozen.get("has_failed_datasets", False)

    def freeze_config(self, study: Study, tasks: Sequence[str]) -> None:
        state = {
            "config": study.model_dump(mode="json"),
            "tasks": tasks,
            "failed_tasks": self.failed_tasks,
            "has_failed_datasets": self.has_failed_datasets,
        }
        write_json(self.directory / RUN_FILE, self.frozen | state)

    def omit_outputs(self, paths: Sequence[str]) -> None:
        """Leave the jobs that make `paths` out of later passes."""
        state = read_json(self.directory / RUN_FILE)
        omitted = [*state.get("omitted", []), *paths]
        write_json(self.directory / RUN_FILE, state | {"omitted": omitted})

    def run_snakemake(self, arguments: list[str], directory: Path) -> int:
        """Run another pass with this run's frozen config."""
        environment = os.environ | {FIRST_PASS_VARIABLE: str(self.directory)}
        command = [*supervision.build_command(), *arguments]
        with supervision.defer_interrupt():
            return subprocess.run(command, cwd=directory, env=environment).returncode
