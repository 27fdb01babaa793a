"""Snakemake as `conceptlab run` starts it: `python -m` this module, with Snakemake's arguments.

Standard output is the run's log, and gets all of Snakemake's messages. Standard error is a pipe to
the supervisor, and carries events and conceptlab's own notices.
"""

import logging
import os
import signal
import sys
import threading
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from snakemake.cli import args_to_api, parse_args
from snakemake.exceptions import format_exception_to_string
from snakemake.logging import LoggerManager, logger
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_interface_logger_plugins.common import LogEvent

from conceptlab.pipeline.events import (
    Event,
    JobFinished,
    JobsFailed,
    JobSubmitted,
    Notice,
    RunFailed,
)
from conceptlab.pipeline.job_log import read_file_version
from conceptlab.pipeline.supervision import supervision

JOB_FAILURE_MARKERS = ("CalledProcessError in", "At least one job did not complete successfully")
"""An exception with one of these only repeats that a job has failed."""


class EventFilter(logging.Filter):
    """Sends an event for each relevant record of Snakemake's logger, and drops no record."""

    def __init__(self) -> None:
        super().__init__()
        self._job_ids: dict[int, str] = {}
        self._last_error = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if event := self._convert_record(record):
            supervision.send_event(event)
        return True

    def _convert_record(self, record: Any) -> Event | None:
        match getattr(record, "event", None):
            case LogEvent.JOB_INFO if record.output and record.log:
                self._job_ids[record.jobid] = str(record.output[0])
                log_version = read_file_version(Path(record.log[0]))
                return JobSubmitted(job_id=self._job_ids[record.jobid], log_version=log_version)
            case LogEvent.JOB_FINISHED if record.job_id in self._job_ids:
                return JobFinished(job_id=self._job_ids[record.job_id])
            case LogEvent.JOB_ERROR if not record.indent:  # a group's members are indented
                return self._build_failure([record.jobid], record.rule_msg, record.log[1:])
            case LogEvent.GROUP_ERROR:  # `slurm.py` has just logged the group's message
                indices = [job["jobid"] for job in record.job_error_info]
                return self._build_failure(indices, self._last_error, record.aux_logs)
            case LogEvent.ERROR if not any(m in record.msg for m in JOB_FAILURE_MARKERS):
                return RunFailed(message=record.msg)
            case None if record.levelno == logging.ERROR:
                self._last_error = record.getMessage()
            case None if record.levelno == logging.WARNING:
                return Notice(text=record.getMessage())
        return None

    def _build_failure(self, indices: list[int], message: str | None, logs: list[str]) -> Event:
        return JobsFailed(
            job_ids=[self._job_ids[index] for index in indices if index in self._job_ids],
            executor_message=message or "",
            executor_logs=[Path(path).absolute() for path in logs],
        )


def _redirect_messages() -> None:
    create_handler = LoggerManager._default_streamhandler

    def create_stdout_handler(manager: Any) -> Any:
        handler = create_handler(manager)
        handler.setStream(sys.stdout)
        handler.nocolor = True
        return handler

    LoggerManager._default_streamhandler = create_stdout_handler
    logger.addFilter(EventFilter())


def _interrupt_on_sigterm() -> None:
    """The scheduler's own handler waits for the running jobs, on a cluster possibly for hours."""

    def stop_scheduler(scheduler: Any, *_: object) -> None:
        scheduler._user_kill = "graceful"  # a log handler can swallow the KeyboardInterrupt
        supervision.request_stop()

    JobScheduler.exit_gracefully = stop_scheduler
    signal.signal(signal.SIGTERM, supervision.request_stop)


def _exit_with_supervisor() -> None:
    """Kill this process group when standard input closes, which means a killed supervisor."""
    descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_close() -> None:
        os.read(descriptor, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_for_close, daemon=True).start()


def main() -> int:
    supervision.is_active = True
    if os.getpid() == os.getpgrp():  # else this is a later pass
        _exit_with_supervisor()
    _redirect_messages()
    try:
        _interrupt_on_sigterm()
        with redirect_stderr(sys.stdout):  # Snakemake announces its profiles
            parser, args = parse_args(None)
        args.quiet = None
        return 0 if args_to_api(args, parser) else 1
    except KeyboardInterrupt:
        return 1
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, str):
            raise
        message = exit_request.code
    except Exception as error:  # as in `snakemake.cli.main`
        message = format_exception_to_string(error)
    print(message, flush=True)
    supervision.send_event(RunFailed(message=message))
    return 1


if __name__ == "__main__":
    sys.exit(main())
