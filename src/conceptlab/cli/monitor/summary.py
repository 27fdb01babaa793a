"""The last lines of a run: its verdict and report, or its failures."""

import csv
from collections import defaultdict
from pathlib import Path
from textwrap import fill, indent

from tabulate import tabulate

from conceptlab.cli.monitor.formatting import format_duration, format_job_count, format_path
from conceptlab.cli.monitor.jobs import JobProgress
from conceptlab.cli.monitor.progress import RunProgress

MAX_LISTED_JOBS = 5
VERDICT_HEADER = ["variant", "metric", "change", "interval", "verdict"]


def describe_success(run: RunProgress) -> str:
    if not run.jobs:
        return "Nothing to be done: every result is current."
    return f"Finished {format_job_count(len(run.jobs))} in {format_duration(run.elapsed_seconds)}."


def describe_results(run: RunProgress) -> str:
    if not (results := run.results):
        return ""
    lines = []
    if results.verdict and (table := format_verdict(results.verdict)):
        from conceptlab.report.answer import read_answer  # pandas and scipy take seconds

        answer = f"Verdict: {read_answer(results.verdict.parent)}"
        lines += ["", table, "", fill(answer, 100)]
        lines += [fill(results.note, 100)] if results.note else []
        lines.append("")
    lines += [f"Report: {format_path(path)}" for path in results.reports]
    lines += [] if results.reports else [f"Results: {format_path(results.directory)}"]
    return "\n".join(lines)


def format_verdict(path: Path) -> str:
    """Return the rows of verdict.csv by variant, or "" if it has none."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        records = [*csv.DictReader(file)]
    variants = [*dict.fromkeys(record["variant"] for record in records)]
    rows = []
    for record in sorted(records, key=lambda record: variants.index(record["variant"])):
        change, low, high = (
            record[name] and f"{float(record[name]):+.2f}"
            for name in ("change", "change:low", "change:high")
        )
        unit = record["unit"] if record["unit"] == "%" else f" {record['unit']}"
        point = f" at {record['point']}" if record.get("point") else ""
        rows.append(
            [
                record["variant"] + point,
                record["metric"],
                change and change + unit,
                low and f"[{low}, {high}]",
                record["verdict"] or "no result",
            ]
        )
    return tabulate(rows, VERDICT_HEADER, "plain", disable_numparse=True) if rows else ""


def describe_failures(run: RunProgress) -> list[str]:
    """Return a paragraph for each distinct message, with the logs of the jobs that gave it."""
    jobs_by_message: dict[str, list[JobProgress]] = defaultdict(list)
    for job, failure in run.failures.items():
        jobs_by_message[failure.message].append(job)
    paragraphs = []
    for message, jobs in jobs_by_message.items():
        others = f" and {len(jobs) - 1} more" if jobs[1:] else ""
        logs = [*dict.fromkeys(path for job in jobs for path in run.failures[job].logs)]
        lines = [message, *(f"Log: {format_path(path)}" for path in logs[:MAX_LISTED_JOBS])]
        if logs[MAX_LISTED_JOBS:]:
            lines.append("`conceptlab status` lists the other logs.")
        details = indent("\n".join(lines), "  ")
        paragraphs.append(f"{jobs[0].description.name}{others} failed:\n{details}")
    return [*paragraphs, *dict.fromkeys(run.errors)]


def describe_remaining_jobs(run: RunProgress) -> str:
    done_count, failed_count = len(run.list_jobs("done")), len(run.list_jobs("failed"))
    other_count = len(run.jobs) - done_count - failed_count
    return (
        f"{format_job_count(done_count)} done, {failed_count} failed, {other_count} left. "
        "Run the same command again to continue."
    )
