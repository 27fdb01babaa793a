"""`conceptlab gc`."""

import sys
from typing import Annotated

import typer

from conceptlab.cli.planning import format_table, plan_workflow


def collect_garbage(
    context: typer.Context,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """List the store entries that no study uses, and delete them on request.

    An entry is in use if any study under results_dir shows it, or if this config plans it. Takes
    the arguments of a run, to find results_dir.
    """
    from conceptlab.store.garbage import delete_garbage, find_garbage

    with plan_workflow(context.args) as (_, planner):
        garbage = find_garbage(planner.store, {job.entry_path for job in planner.jobs})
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
    with plan_workflow(context.args) as (_, planner):
        unused = {
            path for path, _ in find_garbage(planner.store, {j.entry_path for j in planner.jobs})
        }
        garbage = [each for each in garbage if each.path in unused]
        delete_garbage(planner.store, garbage)
    print(f"Deleted {len(garbage)} entries.")
