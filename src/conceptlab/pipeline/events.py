"""The events that a supervised Snakemake process sends to `conceptlab run`.

An event is one line of standard error: `SEPARATOR`, then JSON. Paths are absolute.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from conceptlab.pipeline.job_log import FileVersion

SEPARATOR = "\x1e"  # ASCII's record separator


class JobDescription(BaseModel):
    id: str
    """The job's first output, as Snakemake names it."""
    name: str
    stage: str
    key: str
    log: Path
    live_directory: Path | None = None
    """Set for a training job."""
    estimated_seconds: float


class JobsScheduled(BaseModel):
    kind: Literal["scheduled"] = "scheduled"
    study: str
    jobs: list[JobDescription]
    is_main_pass: bool


class JobSubmitted(BaseModel):
    kind: Literal["submitted"] = "submitted"
    job_id: str
    log_version: FileVersion = None
    """That of the log of an earlier attempt, which a cluster job replaces only when it starts."""


class JobFinished(BaseModel):
    kind: Literal["finished"] = "finished"
    job_id: str


class JobsFailed(BaseModel):
    """A job has failed, or a cluster allocation with several jobs."""

    kind: Literal["failed"] = "failed"
    job_ids: list[str]
    executor_message: str = ""
    executor_logs: list[Path] = []


class Notice(BaseModel):
    """A warning, which is shown at once."""

    kind: Literal["notice"] = "notice"
    text: str


class RunFailed(BaseModel):
    """An error outside any job, which is shown at the end."""

    kind: Literal["error"] = "error"
    message: str


class RunFinished(BaseModel):
    """The files are those that are current after a successful run."""

    kind: Literal["results"] = "results"
    directory: Path
    verdict: Path | None
    reports: list[Path]
    note: str


type Event = (
    JobsScheduled | JobSubmitted | JobFinished | JobsFailed | Notice | RunFailed | RunFinished
)
_ADAPTER: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def format_event(event: Event) -> str:
    return f"{SEPARATOR}{event.model_dump_json()}\n"


def parse_line(line: str) -> tuple[str, Event | None]:
    """Return the plain text of a line of standard error, and the event that ends it, if any."""
    text, _, payload = line.rpartition(SEPARATOR)
    try:
        return text, _ADAPTER.validate_json(payload)
    except ValueError:
        return line, None
