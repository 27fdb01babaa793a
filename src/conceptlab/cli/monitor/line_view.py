"""A run's progress without a terminal: a line for each change."""

import sys

from conceptlab.cli.monitor.formatting import (
    format_done_count,
    format_duration,
    format_job_count,
    format_metrics,
    format_time_left,
)
from conceptlab.cli.monitor.jobs import JobProgress
from conceptlab.cli.monitor.progress import RunProgress

MAX_SILENCE_SECONDS = 300


class QuietView:
    """Shows notices only. The other views add the progress."""

    def show_notice(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def show_progress(self, run: RunProgress) -> None:
        run.pop_ended_jobs()

    def close(self) -> None:
        pass


class LineView(QuietView):
    """A change is the plan, a failed job, a finished training, or a finished multi-job stage."""

    def __init__(self) -> None:
        self._has_shown_plan = False
        self._last_line_seconds = 0.0

    def show_progress(self, run: RunProgress) -> None:
        ended_jobs = run.pop_ended_jobs()
        last_jobs = {job.description.stage: job for job in ended_jobs}
        for job in ended_jobs:
            stage = run.stages[job.description.stage]
            if job.state == "failed":
                self._print_line(run, f"{job.description.name} failed")
            elif job.description.live_directory:
                self._print_line(run, _describe_job(job, "done", format_metrics(job)[1:]))
            elif stage.jobs[1:] and stage.is_done and job is last_jobs[stage.name]:
                self._print_line(run, f"{stage.name}: {format_job_count(len(stage.jobs))} done")
        if run.has_total and not self._has_shown_plan:
            self._has_shown_plan = True
            self._print_line(run, f"study {run.study}: {format_job_count(len(run.jobs))} planned")
        if run.elapsed_seconds - self._last_line_seconds >= MAX_SILENCE_SECONDS:
            self._print_line(run, _describe_activity(run))

    def _print_line(self, run: RunProgress, text: str) -> None:
        self._last_line_seconds, time_left = run.elapsed_seconds, format_time_left(run)
        prefix = f"{format_duration(run.elapsed_seconds)} {format_done_count(run):>7}"
        self.show_notice(f"{prefix}  {text}" + (f" ({time_left})" if time_left else ""))


def _describe_job(job: JobProgress, state: str, details: tuple[str, ...]) -> str:
    return ", ".join(filter(None, [f"{job.description.name} {state}", *details]))


def _describe_activity(run: RunProgress) -> str:
    if not (running := run.list_jobs("running")):
        return f"{format_job_count(len(run.list_jobs('queued')))} queued"
    others = f"{len(running) - 1} more running" if running[1:] else ""
    return _describe_job(running[0], "running", (*format_metrics(running[0]), others))
