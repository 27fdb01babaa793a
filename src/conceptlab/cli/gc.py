"""`conceptlab gc`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conceptlab.cli.planning import format_table, plan_workflow

if TYPE_CHECKING:
    from conceptlab.pipeline.planner import Planner
    from conceptlab.pipeline.workflow import Pipeline
    from conceptlab.store.garbage import Garbage


def collect_garbage(
    context: typer.Context,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """List the store entries that no study uses, and delete them on request.

    An entry is in use if any study under results_dir shows it, or if this config plans it. Takes
    the arguments of a run, to find results_dir.
    """
    from conceptlab.store.garbage import delete_garbage

    with plan_workflow(context.args) as (pipeline, planner):
        garbage = _find_unused(pipeline, planner)
        if not garbage:
            print("Nothing is unused.")
            return
        print(
            format_table(["unused", "MB"], [[path, f"{size / 1e6:.1f}"] for path, size in garbage])
        )
        summary = f"{len(garbage)} entries, {sum(size for _, size in garbage) / 1e6:,.1f} MB"
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Delete {summary}?"))):
            print(f"Nothing was deleted. To delete these {summary}, add --yes.")
            return
    # A run may have started while the question was open.
    with plan_workflow(context.args) as (pipeline, planner):
        unused = {path for path, _ in _find_unused(pipeline, planner)}
        garbage = [each for each in garbage if each.path in unused]
        delete_garbage(planner.store, garbage)
    print(f"Deleted {len(garbage)} entries.")


def _find_unused(pipeline: Pipeline, planner: Planner) -> list[Garbage]:
    """Only this study's plan is known, so other studies keep all their checkpoints."""
    from conceptlab.store.garbage import find_garbage, find_unneeded_checkpoints

    for path in pipeline.rule_index.list_target_paths([]):  # also beside a named target
        planner.plan_output(path)
    pending_outputs = [job.first_output for job in planner.jobs if not job.result]
    return [
        *find_garbage(planner.store, {job.entry_path for job in planner.jobs}),
        *find_unneeded_checkpoints(Path(planner.paths.root), pending_outputs),
    ]
