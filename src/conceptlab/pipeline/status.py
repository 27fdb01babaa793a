"""The state of every planned job, as rows of text."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from conceptlab.config.study import BASE
from conceptlab.pipeline.acceptance import find_acceptable_results
from conceptlab.pipeline.grid import format_model
from conceptlab.pipeline.job_log import read_log_state
from conceptlab.pipeline.paths import PARENT_RULES, get_live_directory
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.store.provenance import Result
from conceptlab.training.tracking import read_latest_metrics

# From best to worst. A cell of a grid shows the worst of its jobs.
SYMBOLS = {"done": "#", "stored": "+", "running": ">", "stale": "~", "missing": ".", "failed": "!"}
Cell = tuple[str, str]  # its row and its column
States = Mapping[PlannedJob, str]


def find_earlier_release_results(planner: Planner) -> dict[PlannedJob, Result]:
    """Return an earlier release's results whose settings and inputs are the planned ones."""
    results = find_acceptable_results(planner, planner.jobs)
    return {job: r for job, r in results.items() if r.is_from_earlier_release}


def read_job_states(planner: Planner) -> dict[PlannedJob, str]:
    """`stored` is a result that the next run restores without computing it."""
    earlier_results = find_earlier_release_results(planner)

    def read_state(job: PlannedJob) -> str:
        if job.result:
            return "done" if job.is_view_current else "stored"
        log_state = read_log_state(Path(job.definition.log), job.key)
        if log_state in ("running", "failed"):
            return log_state
        if job in earlier_results:
            return "done"
        return "stale" if all(Path(p).exists() for p in job.definition.output_paths) else "missing"

    states = {job: read_state(job) for job in planner.jobs}
    for job, result in earlier_results.items():
        job.result = result
    return states


def count_by_rule(states: States) -> list[list[str]]:
    rules = sorted({job.rule for job in states})
    groups = {rule: [job for job in states if job.rule == rule] for rule in rules}
    rows = [["rule", *SYMBOLS, "time used"]]
    for rule, jobs in (*groups.items(), ("total", [*states])):
        counts = Counter(states[job] for job in jobs)
        seconds = sum(job.result.provenance.seconds for job in jobs if job.result)
        cells = [str(counts[state] or "") for state in SYMBOLS]
        rows.append([rule, *cells, str(timedelta(seconds=round(seconds)))])
    return rows


def build_training_rows(planner: Planner, states: States) -> list[list[str]]:
    """Return the latest metrics of each training job that is running or has failed."""
    rows, root = (
        [["training", "step", "loss", "validation loss", "tokens/s"]],
        Path(planner.paths.root),
    )
    for job in (job for job, state in states.items() if state in ("running", "failed")):
        directory = get_live_directory(root, Path(job.first_output))
        if "curve" in job.definition.outputs and (latest := read_latest_metrics(directory)):
            formats = {"train_loss": ".4f", "validation_loss": ".4f", "tokens_per_second": ",.0f"}
            name = str(Path(job.first_output).parent.relative_to(root))
            cells = (format(latest[n], form) if n in latest else "" for n, form in formats.items())
            rows.append([name, f"{latest['step']}/{latest['steps']}", *cells])
    return rows


def build_model_grid(planner: Planner, states: States) -> list[list[str]]:
    def get_cell(job: PlannedJob) -> Cell | None:
        wildcards = job.definition.wildcards
        columns = dict.fromkeys(PARENT_RULES, "adapter") | {"score_perplexity": "perplexity"}
        column = f"task {wildcards['task']}" if job.rule == "fine_tune" else columns.get(job.rule)
        if not column:
            return None
        return f"{job.point.name} {format_model(planner.grid.get_run(wildcards))}".strip(), column

    symbols, study = _collect_symbols(states, get_cell), planner.study
    columns = ["adapter", "perplexity", *(f"task {task}" for task in study.tasks)]
    models = [BASE, *(f"{d}/{variant}" for d in study.trained for variant in study.variants)]
    models = [f"{name} {model}" for name in planner.points if name for model in models] or models
    header = ["model", *(column.removeprefix("task ")[:10] for column in columns)]
    return [header, *_fill_grid(symbols, models if symbols else [], columns)]


def build_dataset_grid(states: States) -> list[list[str]]:
    """Return CONEM's training runs, and each method's classification."""

    def get_cell(job: PlannedJob) -> Cell | None:
        identity = getattr(job.config, "identity", None)
        if not isinstance(identity, dict):
            return None
        if job.rule == "train_concepts":
            return identity["run"], "concepts"
        return identity["dataset"], identity["method"]

    symbols = _collect_symbols(states, get_cell)
    columns = sorted({column for _, column in symbols}, key=lambda c: (c != "concepts", c))
    rows = sorted({row for row, _ in symbols})
    return [["data set", *columns], *_fill_grid(symbols, rows, columns)]


def _collect_symbols(
    states: States, get_cell: Callable[[PlannedJob], Cell | None]
) -> dict[Cell, str]:
    worst_last = sorted(states, key=lambda job: list(SYMBOLS).index(states[job]))
    return {cell: SYMBOLS[states[job]] for job in worst_last if (cell := get_cell(job))}


def _fill_grid(
    symbols: Mapping[Cell, str], rows: Sequence[str], columns: Sequence[str]
) -> list[list[str]]:
    return [[row, *(symbols.get((row, column), "") for column in columns)] for row in rows]
