"""A run's progress on a terminal, redrawn in place."""

from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from conceptlab.cli.monitor.formatting import (
    format_done_count,
    format_duration,
    format_metrics,
    format_time_left,
)
from conceptlab.cli.monitor.jobs import JobProgress, JobState
from conceptlab.cli.monitor.line_view import QuietView
from conceptlab.cli.monitor.progress import RunProgress, Stage

BAR_WIDTH = 24
MAX_MESSAGE_WIDTH = 44
FIXED_LINE_COUNT = 6  # the header, two blank lines, two lines for hidden rows, and the cursor's
MIN_JOB_ROWS = 4
STATE_STYLES: dict[JobState, str] = {"running": "cyan", "queued": "dim", "failed": "bold red"}


class LiveView(QuietView):
    def __init__(self, console: Console) -> None:
        self._live = Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def show_notice(self, text: str) -> None:
        self._live.console.print(Text(text), soft_wrap=True)

    def show_progress(self, run: RunProgress) -> None:
        super().show_progress(run)
        self._live.update(render_run(run, self._live.console.height), refresh=True)

    def close(self) -> None:
        self._live.stop()


def render_run(run: RunProgress, height: int) -> RenderableType:
    """Return the view in at most `height` lines, so that the terminal never scrolls."""
    if not run.jobs:
        return Text(f"Planning and checking the study  {format_duration(run.elapsed_seconds)}")
    jobs, stages = [*run.list_jobs("running"), *run.list_jobs("failed")], [*run.stages.values()]
    row_count = max(2, height - FIXED_LINE_COUNT)
    job_count = min(len(jobs), row_count - 1, max(MIN_JOB_ROWS, row_count - len(stages)))
    shown_names = {s.name for s in sorted(stages, key=_rank_stage)[: row_count - job_count]}
    return Group(
        _render_header(run),
        "",
        _render_stages([stage for stage in stages if stage.name in shown_names]),
        *_render_hidden_count(len(stages) - len(shown_names), "stages"),
        "",
        _render_jobs(jobs[:job_count]),
        *_render_hidden_count(len(jobs) - job_count, "jobs"),
    )


def _rank_stage(stage: Stage) -> tuple[bool, bool]:
    """Stages in progress come first, and finished ones last."""
    return not stage.count_jobs(*STATE_STYLES), stage.is_done


def _render_hidden_count(count: int, noun: str) -> list[Text]:
    return [Text(f"More {noun}: {count}", "dim")] if count else []


def _render_header(run: RunProgress) -> Text:
    fields = [
        f"{format_done_count(run)} jobs done",
        f"{format_duration(run.elapsed_seconds)} elapsed",
        "stopping" if run.is_stopping else format_time_left(run),
    ]
    title = (f"Study {run.study}", "bold")
    return Text.assemble(title, *(f"   {f}" for f in fields), no_wrap=True, overflow="ellipsis")


def _create_grid(*justifications: JustifyMethod) -> Table:
    columns = (Column(justify=justification, no_wrap=True) for justification in justifications)
    return Table.grid(*columns, padding=(0, 2))


def _render_stages(stages: list[Stage]) -> Table:
    grid = _create_grid("left", "left", "right", "left")
    for stage in stages:
        done_count, total = stage.count_jobs("done"), len(stage.jobs)
        counts = [
            Text(f"{count} {state}", style)
            for state, style in STATE_STYLES.items()
            if (count := stage.count_jobs(state))
        ]
        grid.add_row(
            Text(stage.name),
            ProgressBar(
                total, done_count, BAR_WIDTH, complete_style="cyan", finished_style="green"
            ),
            f"{done_count}/{total}",
            Text(", ").join(counts),
        )
    return grid


def _render_jobs(jobs: list[JobProgress]) -> Table:
    grid = _create_grid("left", "right", "left")
    grid.columns[0].no_wrap = False  # rich then narrows the names, and keeps the figures whole
    for job in jobs:
        has_failed = job.state == "failed"
        message = Text(job.messages.latest, "dim")
        message.truncate(MAX_MESSAGE_WIDTH, overflow="ellipsis")
        details = Text("  ".join(filter(None, format_metrics(job)))) or message
        grid.add_row(
            Text(job.description.name, STATE_STYLES[job.state], no_wrap=True, overflow="ellipsis"),
            Text(format_duration(job.seconds), "dim"),
            Text("failed", STATE_STYLES["failed"]) if has_failed else details,
        )
    return grid
