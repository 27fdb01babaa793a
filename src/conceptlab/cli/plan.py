"""`conceptlab plan`."""

from dataclasses import replace
from datetime import timedelta
from textwrap import fill
from typing import TYPE_CHECKING

import typer

from conceptlab.cli.planning import format_table, plan_workflow

if TYPE_CHECKING:
    from conceptlab.pipeline.planner import Planner

HEADER = [
    "stage",
    "run",
    "restore",
    "tokens",
    "time",
    "GPU-hours",
    "RAM GB",
    "GPU GB",
    "disk GB",
    "basis",
]


def print_plan(context: typer.Context) -> None:
    """Estimate each stage's remaining jobs, tokens, time, memory and disk, and the study's power.

    Takes the arguments of the run that it is about. Time is summed over jobs, and a trained token
    counts twice. Estimates use the throughput that finished jobs or `doctor` recorded, if any.
    """
    from conceptlab.pipeline.costs import Cost, CostModel

    def format_row(name: str, costs: list[Cost], restore_count: int, basis: str) -> list[object]:
        counts = [name, len(costs), restore_count, f"{sum(c.tokens for c in costs):,.0f}"]
        if any(cost.basis == "unknown size" for cost in costs):
            return [*counts, *["unknown"] * 5, basis]
        return [
            *counts,
            timedelta(seconds=round(sum(c.seconds for c in costs))),
            f"{sum(c.seconds * gpu_count for c in costs if c.uses_gpu) / 3600:.2f}",
            f"{max((c.memory_gb for c in costs), default=0):.0f}",
            f"{max((c.gpu_memory_gb for c in costs), default=0):.0f}",
            *(f"{sum(c.disk_bytes for c in costs) / 1e9:.2f}", basis),
        ]

    with plan_workflow(context.args) as (pipeline, planner):
        model, gpu_count = (
            CostModel(planner, pipeline.is_cluster, is_online=True),
            planner.study.compute.gpus_per_job,
        )
        costs = {
            job: model.estimate_cost(job)
            for job in planner.jobs
            if not job.result and not job.original
        }
        jobs = [*planner.jobs]
        power = _describe_power(planner)
    restored = [job.rule for job in jobs if job.action == "restore"]
    rows = []
    for rule in dict.fromkeys(job.rule for job in jobs if job.action != "keep"):
        selected = [cost for job, cost in costs.items() if job.rule == rule]
        basis = selected[0].basis if selected else ""
        rows.append(format_row(rule, selected, restored.count(rule), basis))
    print(format_table(HEADER, [*rows, format_row("total", [*costs.values()], len(restored), "")]))
    for note in model.size_notes.values():
        print(f"\n{fill(note, 100)}")
    start_ups = (cost.start_up_seconds for cost in costs.values() if cost.basis != "unknown size")
    if start_up := max(start_ups, default=0):
        print(f"\nEach worker also takes up to {start_up:.0f} s to load a model.")
    print(power, end="")


def _describe_power(planner: Planner) -> str:
    """Return the power table, with each metric's noisiest variant."""
    from conceptlab.report import sweep, verdict
    from conceptlab.report.finished import list_report_sources
    from conceptlab.report.results import Plan, Results

    if not any(job.rule == "tabulate_verdict" for job in planner.jobs):
        return ""
    *_, sources = list_report_sources(planner)
    plan, results = Plan.from_config(sources.config), Results(sources.files)
    if plan.points:
        table = sweep.SweepSummary(plan, results).build_power_table()
    else:
        table = verdict.build_tables(plan, results)[-1]
    frame = table.frame.sort_values(["detectable", "groups_needed"], key=lambda c: c.astype(float))
    rows = frame.drop_duplicates("metric", keep="last").sort_index().drop(columns="variant")
    grid = replace(table, frame=rows, label_count=1).build_grid()
    return f"\n{format_table(grid.headers, grid.rows)}\n\n{fill(table.caption, 100)}\n"
