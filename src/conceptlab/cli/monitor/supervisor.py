"""The loop that follows a run from its start to its exit status."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from rich.console import Console

from conceptlab.cli.monitor import summary
from conceptlab.cli.monitor.formatting import format_path
from conceptlab.cli.monitor.line_view import LineView, QuietView
from conceptlab.cli.monitor.live_view import LiveView
from conceptlab.cli.monitor.progress import RunProgress
from conceptlab.cli.monitor.snakemake_process import SnakemakeProcess
from conceptlab.errors import InputError
from conceptlab.pipeline.events import Notice

POLL_SECONDS = 0.5
MAX_LOG_LINES = 10
STOP_NOTICE = "Stopping. Trainings save a checkpoint first; a second Ctrl-C kills them."


def supervise_run(
    arguments: Sequence[str], working_directory: Path, is_quiet: bool, has_color: bool
) -> int:
    """Run Snakemake with `arguments`, and return the exit status for the shell."""
    # Not under the study's directory, to which a refused run must not write.
    log_name = f"{datetime.now():%Y-%m-%dT%H%M%S.%f}.run.log"
    log_path = working_directory.absolute() / ".snakemake" / "log" / log_name
    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log_path.touch()
    except OSError as error:
        raise InputError(f"The run's log cannot be written: {error}") from None
    run, process = RunProgress(), SnakemakeProcess(arguments, log_path)
    try:
        with closing(_create_view(is_quiet, has_color)) as view:
            exit_status = _follow_run(process, run, view)
    except BaseException:  # such as a closed pipe
        process.stop(signal.SIGTERM)
        process.wait_for_exit()
        raise
    if not exit_status:
        print(summary.describe_success(run), file=sys.stderr, flush=True)
        print(summary.describe_results(run))
        return 0
    _print_failure(run, exit_status, log_path)
    if process.stop_signal:
        return 128 + process.stop_signal
    return exit_status if exit_status > 0 else 128 - exit_status


def _create_view(is_quiet: bool, has_color: bool) -> QuietView:
    if is_quiet:
        return QuietView()
    console = Console(stderr=True, highlight=False, no_color=None if has_color else True)
    return LiveView(console) if sys.stderr.isatty() and console.is_interactive else LineView()


def _follow_run(process: SnakemakeProcess, run: RunProgress, view: QuietView) -> int:
    start_time, exit_status = time.monotonic(), None
    while exit_status is None:
        exit_status = process.wait_for_exit(POLL_SECONDS)
        run.advance_time(time.monotonic() - start_time)
        if process.stop_signal and not run.is_stopping:
            run.is_stopping = True
            run.apply_event(Notice(text=STOP_NOTICE))
        for event in process.iterate_events():
            run.apply_event(event)
        run.poll_jobs()
        for text in run.pop_notices():
            view.show_notice(text)
        view.show_progress(run)
    return exit_status


def _print_failure(run: RunProgress, exit_status: int, log_path: Path) -> None:
    paragraphs = summary.describe_failures(run)
    if exit_status < 0 and (run.jobs or not run.is_stopping):
        paragraphs.append(
            f"Snakemake was killed by signal {-exit_status}. Once no cluster job of this run is "
            "left, release its lock with `conceptlab run --unlock`."
        )
    elif not paragraphs and not run.is_stopping:
        lines = log_path.read_text(encoding="utf-8", errors="replace").splitlines()
        paragraphs.append("\n".join(lines[-MAX_LOG_LINES:]))
    last_lines = [summary.describe_remaining_jobs(run)] if run.has_total else []
    paragraphs.append("\n".join([*last_lines, f"Snakemake's output: {format_path(log_path)}"]))
    print("\n" * bool(run.jobs) + "\n\n".join(paragraphs), file=sys.stderr)
