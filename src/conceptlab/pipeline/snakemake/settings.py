"""The options that Snakemake was started with."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.cli import parse_args
from snakemake.settings.types import DeploymentMethod

LOCAL_EXECUTORS = (None, "local", "dryrun", "touch")


@dataclass(frozen=True)
class RunSettings:
    """Snakemake sets some of these only once it executes the workflow, so each is read on use."""

    workflow: Any

    @property
    def is_controller(self) -> bool:
        return bool(self.workflow.is_main_process)

    @property
    def is_dry_run(self) -> bool:
        return bool(self.workflow.output_settings.dryrun)

    @property
    def is_cluster(self) -> bool:
        # A dry run replaces the executor that the user named.
        if self.is_dry_run and (command_line := _parse_command_line()):
            return command_line[1].executor not in LOCAL_EXECUTORS
        return bool(self.workflow.non_local_exec)

    @property
    def uses_conda(self) -> bool:
        return DeploymentMethod.CONDA in self.workflow.deployment_settings.deployment_method

    @property
    def uses_lock(self) -> bool:
        return bool(self.workflow.execution_settings.lock)

    @property
    def keeps_going(self) -> bool:
        return bool(self.workflow.execution_settings.keep_going)

    def list_config_files(self) -> list[Path]:
        """Return the files of `--configfile`, and those of the profiles."""
        command_line = _parse_command_line()
        profiles = map(Path, command_line[0]._default_config_files) if command_line else []
        return [*self.workflow.overwrite_configfiles, *profiles]

    def build_local_arguments(self, is_cluster: bool) -> list[str]:
        """Return the arguments of another pass on this machine, under this run's lock."""
        output, resources = self.workflow.output_settings, self.workflow.resource_settings
        cores = resources.local_cores if is_cluster else resources.cores
        return [
            *("--snakefile", self.workflow.main_snakefile, "--executor", "local", "--nolock"),
            *("--cores", str(cores or 1), *["--nocolor"] * output.nocolor),
            *(["--quiet", *map(str, output.quiet)] if output.quiet else []),
            "--keep-going",
            *(["--sdm", "conda"] if self.uses_conda else []),
        ]


@cache
def _parse_command_line() -> tuple[Any, Any] | None:
    """Return Snakemake's argument parser and arguments, if it is the running program."""
    if "snakemake" not in sys.argv[0]:
        return None
    # `--directory` has changed the working directory, so a relative profile may not be found.
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()), suppress(SystemExit):
        return parse_args(sys.argv[1:])
    return None
