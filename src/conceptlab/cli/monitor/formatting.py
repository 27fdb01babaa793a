"""The text that the live view, the line view and the summary share."""

import math
from datetime import timedelta
from pathlib import Path

from conceptlab.cli.monitor.jobs import JobProgress
from conceptlab.cli.monitor.progress import RunProgress


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def format_job_count(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_done_count(run: RunProgress) -> str:
    return f"{len(run.list_jobs('done'))}/{len(run.jobs) if run.has_total else '?'}"


def format_time_left(run: RunProgress) -> str:
    """Return the estimate, rounded up to minutes, or "" if there is none."""
    if not (seconds := run.estimate_seconds_left()):
        return ""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"about {f'{hours} h ' if hours else ''}{minutes} min left"


def format_metrics(job: JobProgress) -> tuple[str, str, str]:
    """Return a training's step, loss and throughput, each "" until it has been reported."""
    metrics = job.metrics
    return (
        f"step {metrics['step']}/{metrics['steps']}" if "step" in metrics else "",
        f"loss {metrics['train_loss']:.3f}" if "train_loss" in metrics else "",
        f"{metrics['tokens_per_second']:,.0f} tokens/s" if "tokens_per_second" in metrics else "",
    )
