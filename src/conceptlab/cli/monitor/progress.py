"""A run's progress: its jobs by stage, its failures, and the time left."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from conceptlab.cli.monitor.jobs import Failure, JobProgress, JobState
from conceptlab.pipeline import events


@dataclass
class Stage:
    name: str
    jobs: list[JobProgress] = field(default_factory=list)

    def count_jobs(self, *states: JobState) -> int:
        return sum(job.state in states for job in self.jobs)

    @property
    def is_done(self) -> bool:
        return self.count_jobs("done") == len(self.jobs)

    def estimate_remaining_seconds(self) -> Iterator[float]:
        """Yield each unfinished job's planned time, scaled by how the stage's jobs met theirs."""
        timed = [job for job in self.jobs if job.expected_seconds is not None]
        planned_seconds = sum(job.description.estimated_seconds for job in timed)
        actual_seconds = sum(job.expected_seconds or 0 for job in timed)
        scale = actual_seconds / planned_seconds if planned_seconds else 1
        for job in self.jobs:
            if job.state not in ("done", "failed"):
                total = job.expected_seconds or scale * job.description.estimated_seconds
                yield max(0, total - job.seconds)


class RunProgress:
    """Collects the events of all passes of one run."""

    def __init__(self) -> None:
        self.study = ""
        self.jobs: dict[str, JobProgress] = {}
        self.stages: dict[str, Stage] = {}
        self.failures: dict[JobProgress, Failure] = {}
        self.errors: list[str] = []
        self.results: events.RunFinished | None = None
        self.has_total = False
        """The first pass runs before the other jobs are planned."""
        self.is_stopping = False
        self.elapsed_seconds = 0.0
        self._notices: dict[str, None] = {}
        self._shown_notice_count = 0
        self._ended_jobs: list[JobProgress] = []
        self._pass_failures: set[JobProgress] = set()
        self._job_seconds = self._busy_seconds = 0.0

    def list_jobs(self, *states: JobState) -> list[JobProgress]:
        return [job for job in self.jobs.values() if job.state in states]

    def pop_notices(self) -> list[str]:
        """Return the new notices. Several passes or jobs often give the same one."""
        notices = [*self._notices][self._shown_notice_count :]
        self._shown_notice_count += len(notices)
        return notices

    def pop_ended_jobs(self) -> list[JobProgress]:
        jobs, self._ended_jobs = self._ended_jobs, []
        return jobs

    def apply_event(self, event: events.Event) -> None:
        match event:
            case events.JobsScheduled():
                self._add_jobs(event)
            case events.JobSubmitted() if job := self.jobs.get(event.job_id):
                job.start_attempt(event.log_version)
            case events.JobFinished() if (job := self.jobs.get(event.job_id)) and job.is_active:
                self._poll_job(job)
                if job.is_active:  # a restored job's log has no closing line
                    job.state = "done"
                    self._record_success(job)
            case events.JobsFailed() if not self.is_stopping:
                self._record_failure(event)
            case events.Notice():
                self._notices.setdefault(event.text.strip("\n"))
            case events.RunFailed():
                self.errors.append(event.message.strip())
            case events.RunFinished():
                self.results = event

    def advance_time(self, elapsed_seconds: float) -> None:
        interval = elapsed_seconds - self.elapsed_seconds
        self.elapsed_seconds, running = elapsed_seconds, self.list_jobs("running")
        self._job_seconds += interval * len(running)
        self._busy_seconds += interval * bool(running)
        for job in running:
            job.seconds += interval

    def poll_jobs(self) -> None:
        for job in self.list_jobs("queued", "running"):
            self._poll_job(job)

    def estimate_seconds_left(self) -> float | None:
        """Divide the remaining work by the concurrency. Time in a cluster's queue is unknown."""
        if not self.has_total:
            return None
        seconds = [s for stage in self.stages.values() for s in stage.estimate_remaining_seconds()]
        mean_concurrency = self._job_seconds / self._busy_seconds if self._busy_seconds else 1
        concurrency = max(mean_concurrency, len(self.list_jobs("running")))
        return max([sum(seconds) / concurrency, *seconds])

    def _add_jobs(self, event: events.JobsScheduled) -> None:
        self.study = event.study
        self.has_total |= event.is_main_pass
        self._pass_failures.clear()
        for description in event.jobs:
            if job := self.jobs.get(description.id):
                job.description = description.model_copy(update={"stage": job.description.stage})
            else:
                job = self.jobs[description.id] = JobProgress(description)
                self.stages.setdefault(description.stage, Stage(description.stage)).jobs.append(job)

    def _poll_job(self, job: JobProgress) -> None:
        was_active = job.is_active
        job.poll_files()
        self._notices |= dict.fromkeys(job.messages.warnings)
        if was_active and job.state == "done":
            self._record_success(job)

    def _record_success(self, job: JobProgress) -> None:
        """A retry makes up for a failure, but a failure in the first pass still fails the run."""
        self._ended_jobs.append(job)
        if job in self._pass_failures:
            self.failures.pop(job, None)

    def _record_failure(self, event: events.JobsFailed) -> None:
        """Of a failed group, blame the members that started and did not finish, or else all."""
        members = [self.jobs[job_id] for job_id in event.job_ids if job_id in self.jobs]
        for job in members:
            self._poll_job(job)
        unfinished = [job for job in members if job.is_active]
        failed = [job for job in unfinished if job.state == "running"] or unfinished
        for job in unfinished:
            job.state = "failed" if job in failed else "waiting"
        self.failures |= {job: job.describe_failure(event) for job in failed}
        self._pass_failures.update(failed)
        self._ended_jobs += failed
