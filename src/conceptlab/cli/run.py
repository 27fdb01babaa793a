"""`conceptlab run`."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from conceptlab.cli.planning import build_snakemake_arguments
from conceptlab.pipeline.paths import PROJECT_DIRECTORY


def run_workflow(
    context: typer.Context,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show Snakemake's output in place of the progress.")
    ] = False,
) -> None:
    """Run the study of the nearest conceptlab.yaml, and show its progress and its verdict.

    Takes Snakemake's arguments, such as --cores 2, --profile slurm, --dry-run and targets.
    --config also takes dotted keys: --config post_training.learning_rate=0.001
    """
    arguments = build_snakemake_arguments(context.args)
    if verbose or not (args := _parse_supervised_arguments(arguments)):
        os.execv(sys.executable, [sys.executable, "-m", "snakemake", *arguments])

    from conceptlab.cli.monitor.supervisor import supervise_run
    from conceptlab.pipeline.configuration import get_working_directory

    directory = Path(args.directory or get_working_directory(args.configfile or []))
    is_quiet = args.quiet is not None
    raise typer.Exit(supervise_run(arguments, directory, is_quiet, has_color=not args.nocolor))


def _parse_supervised_arguments(arguments: Sequence[str]) -> Any:
    """Return the parsed `arguments`, or None if Snakemake is to handle them by itself."""
    from conceptlab.pipeline.snakemake.api import parse_arguments
    from conceptlab.pipeline.snakemake.modes import can_supervise

    try:
        with redirect_stdout(io.StringIO()):  # `--version` prints while it is parsed
            args = parse_arguments(arguments)
    except Exception:  # Snakemake will report it
        return None
    # Another checkout's Snakefile must import its own package.
    is_own_snakefile = Path(args.snakefile).resolve() == (PROJECT_DIRECTORY / "Snakefile").resolve()
    return args if is_own_snakefile and can_supervise(args) else None
