"""One job's progress, from Snakemake's events and the files that the job writes."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from conceptlab.pipeline.events import JobDescription, JobsFailed
from conceptlab.pipeline.job_log import (
    FileVersion,
    LogMessages,
    read_file_version,
    read_log_messages,
    read_log_state,
)
from conceptlab.training.tracking import METRICS_FILE, read_latest_metrics

type JobState = Literal["waiting", "queued", "running", "done", "failed"]
UNKNOWN_CAUSE = "The job ended without an error message. It may have been killed."
_SLURM_STATUS = re.compile(r"SLURM status is: '(?!FAILED)(\w+)")


class Failure(NamedTuple):
    message: str
    logs: list[Path]


@dataclass(eq=False)
class JobProgress:
    description: JobDescription
    state: JobState = "waiting"
    seconds: float = 0
    """How long the current attempt has been seen running."""
    messages: LogMessages = field(default_factory=LogMessages)
    metrics: dict[str, Any] = field(default_factory=dict)
    _first_step: tuple[int, float] | None = None
    """The first step that this attempt reported, and `seconds` then."""
    _projected_seconds: float | None = None
    _log_version: FileVersion = None
    _metrics_version: FileVersion = None
    _has_log: bool = False

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def expected_seconds(self) -> float | None:
        """The job's duration as measured, or as projected from a training's steps."""
        if self.state == "running":
            return self._projected_seconds
        return self.seconds if self.state == "done" else None

    def start_attempt(self, log_version: FileVersion) -> None:
        """A finished job stays done when its group is retried: it only restores its result."""
        self._log_version, self._has_log, self.messages = log_version, False, LogMessages()
        if self.state != "done":
            self.state, self.seconds, self.metrics = "queued", 0, {}
            self._first_step = self._projected_seconds = None
            if directory := self.description.live_directory:
                self._metrics_version = read_file_version(directory / METRICS_FILE)

    def poll_files(self) -> None:
        """Only its log tells when a cluster job starts, and when a member of a group ends."""
        with suppress(OSError):  # a network file system can fail for a moment
            self._poll_log()
            if directory := self.description.live_directory:
                self._poll_metrics(directory)

    def _poll_log(self) -> None:
        path = self.description.log
        if (version := read_file_version(path)) not in (self._log_version, None):
            log_state = read_log_state(path, self.description.key)
            self.messages = read_log_messages(path)
            self._log_version, self._has_log = version, True
            if log_state:  # a failure counts once Snakemake reports it, with the executor's message
                self.state = "done" if log_state == "finished" else "running"

    def _poll_metrics(self, directory: Path) -> None:
        version = read_file_version(directory / METRICS_FILE)
        # A short training can write all of its metrics before `start_attempt`.
        if version == self._metrics_version and self.state != "done":
            return
        self._metrics_version, self.metrics = version, read_latest_metrics(directory)
        if step := self.metrics.get("step"):
            first_step, first_seconds = self._first_step = self._first_step or (step, self.seconds)
            if step > first_step:
                step_seconds = (self.seconds - first_seconds) / (step - first_step)
                remaining_steps = self.metrics["steps"] - step
                self._projected_seconds = self.seconds + remaining_steps * step_seconds

    def describe_failure(self, event: JobsFailed) -> Failure:
        message = self.messages.error
        if message and (status := _SLURM_STATUS.search(event.executor_message)):
            message += f"\nSLURM's status is {status[1]}."
        message = message or event.executor_message.strip() or UNKNOWN_CAUSE
        return Failure(message, [self.description.log] * self._has_log + event.executor_logs)
