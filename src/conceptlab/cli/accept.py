"""`conceptlab accept`."""

from collections import Counter

import typer

from conceptlab.cli.planning import format_table, plan_workflow


def accept_earlier_code(context: typer.Context) -> None:
    """Keep finished results across a change of code or libraries.

    Applies to results whose settings and inputs are unchanged. Their provenance and the report
    then name what made them. No other study is affected. Takes the arguments of the run that it
    is about.
    """
    from conceptlab.pipeline.acceptance import accept_results, find_acceptable_results

    with plan_workflow(context.args, is_writer=True) as (_, planner):
        results = find_acceptable_results(planner, planner.jobs)
        accept_results(planner, results)
    accepted = Counter(job.rule for job in results)
    pending = Counter(job.rule for job in planner.jobs if not job.result and job not in results)
    rows = [[rule, accepted[rule], pending[rule]] for rule in sorted(accepted | pending)]
    print(
        format_table(
            ["rule", "accepted", "to run"], [*rows, ["total", len(results), pending.total()]]
        )
    )
