"""`conceptlab archive`."""

from pathlib import Path
from typing import Annotated

import typer

from conceptlab.cli.planning import plan_workflow


def create_archive(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option(help="The zip file. The default is <study>.zip.")
    ] = None,
    adapters: Annotated[bool, typer.Option("--adapters", help="Include trained weights.")] = False,
) -> None:
    """Bundle a finished study for reviewers: config, provenance, results, tables and report.

    Takes the arguments of the run that it is about. It prints which of your texts are included.
    """
    from conceptlab.report.archive import write_archive

    start_directory = Path.cwd()
    with plan_workflow(context.args) as (_, planner):
        path = start_directory / (output or f"{planner.study.study}.zip")
        texts = write_archive(planner, path, adapters)
    print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB.\n\n{texts}")
