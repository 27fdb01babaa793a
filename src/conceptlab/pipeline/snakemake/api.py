"""Parsing the Snakefile in this process, without running it."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

from snakemake.api import SnakemakeApi
from snakemake.cli import parse_args, parse_config
from snakemake.settings.types import (
    ConfigSettings,
    DeploymentMethod,
    DeploymentSettings,
    OutputSettings,
    Quietness,
    ResourceSettings,
)
from snakemake_interface_common.exceptions import WorkflowError

from conceptlab.errors import InputError


def parse_arguments(arguments: Sequence[str]) -> Any:
    """Return the namespace of Snakemake's argument parser, with the profiles applied."""
    messages = io.StringIO()
    try:
        with redirect_stderr(messages):  # Snakemake announces its profiles
            return parse_args([*arguments])[1]
    except SystemExit:
        raise InputError(messages.getvalue().strip().rpartition("\n")[2]) from None
    except (ValueError, OSError, WorkflowError) as error:
        raise InputError(str(error)) from None


@contextmanager
def load_snakefile(args: Any) -> Iterator[dict[str, Any]]:
    """Yield the Snakefile's global variables for the parsed `args`, in its working directory."""
    try:
        config = ConfigSettings(config=parse_config(args.config), configfiles=args.configfile)
    except (ValueError, OSError, WorkflowError) as error:
        raise InputError(str(error)) from None
    methods = {*args.software_deployment_method, *[DeploymentMethod.CONDA] * args.use_conda}
    with SnakemakeApi(OutputSettings(dryrun=True, quiet={Quietness.ALL})) as api:
        workflow = api.workflow(
            ResourceSettings(cores=1),
            config,
            deployment_settings=DeploymentSettings(deployment_method=methods),
            snakefile=args.snakefile,
            workdir=args.directory,
        )
        logging.disable(logging.INFO)  # Snakemake announces the config files, even when quiet
        try:
            variables = workflow._workflow.globals
        finally:
            logging.disable(logging.NOTSET)
        yield variables
