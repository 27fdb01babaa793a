"""`conceptlab status`."""

import typer

from conceptlab.cli.planning import format_table, plan_workflow


def print_status(context: typer.Context) -> None:
    """Show which jobs are done, running, stale, missing or failed, and how training goes.

    Takes the arguments of the run that it is about, and can run beside it.
    """
    from conceptlab.pipeline import status

    with plan_workflow(context.args) as (_, planner):
        states = status.read_job_states(planner)
        training = status.build_training_rows(planner, states)
    legend = "   ".join(f"{symbol} {state}" for state, symbol in status.SYMBOLS.items())
    grids = [status.build_model_grid(planner, states), status.build_dataset_grid(states)]
    header, *rows = status.count_by_rule(states)
    sections = [
        f"Study {planner.study.study} in {planner.paths.root}",
        format_table(header, rows),
        *(f"{format_table(grid[0], grid[1:])}\n{legend}" for grid in grids if grid[1:]),
    ]
    if training[1:]:
        sections.append(format_table(training[0], training[1:]))
    if logs := sorted(job.definition.log for job, state in states.items() if state == "failed"):
        sections.append("\n  ".join(["Logs of the failed jobs:", *logs]))
    print("\n\n".join(sections))
