"""The finished results behind a study's reports, while other jobs may be missing or stale."""

from collections.abc import Iterator
from functools import cache
from itertools import starmap
from pathlib import Path

from conceptlab.config.report import JobOutcome, ReportConfig, list_blocked_tasks
from conceptlab.pipeline.acceptance import describe_code
from conceptlab.pipeline.job_log import read_log_state
from conceptlab.pipeline.paths import TABLE_RULES
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.pipeline.preflight import list_missing
from conceptlab.pipeline.status import find_earlier_release_results
from conceptlab.report.partial import ReportSources


def list_report_sources(planner: Planner) -> Iterator[ReportSources]:
    """Yield the sources of each sweep point's report, and last those of the study's own."""
    rules = {job.rule for job in planner.jobs}
    parts = [part for part, names in TABLE_RULES.items() if rules.intersection(names)]
    parts = parts or [*planner.study.parts]
    reports: dict[str, list[PlannedJob | None]] = {
        name: [planner.plan_output(paths.report)]
        if study.sweep
        else [planner.plan_output(paths.part_report.format(part=part)) for part in parts]
        for name, study, paths in reversed(planner.points.values())
    }
    old_results = find_earlier_release_results(planner)

    @cache
    def find_failed_job(job: PlannedJob) -> PlannedJob | None:
        """Return the failed job that keeps `job` from having a result: itself or an earlier one."""
        if job.result or job in old_results:
            return None
        if read_log_state(Path(job.definition.log), job.key) == "failed":
            return job
        needed = [job.original] if job.original else job.upstream
        return next(filter(None, map(find_failed_job, needed)), None)

    for name, jobs in reports.items():
        _, study, paths = planner.points[name]
        files: dict[str, list[Path]] = {}
        earlier_code, is_complete = {*starmap(describe_code, old_results.items())}, True
        tasks = [task for task in planner.grid.tasks if not list_missing(study, task)]
        failures = list_blocked_tasks(study, tasks)
        for job in filter(None, jobs):
            earlier_code.update(job.earlier_code)
            for kind, names in job.definition.inputs.items():
                producers = [job.producers[path] for path in names]
                results = zip(
                    names, (p.result or old_results.get(p) for p in producers), strict=True
                )
                files[kind] = [each.directory / Path(path).name for path, each in results if each]
                is_complete &= len(files[kind]) == len(names)
                failures += [
                    _describe_failure(kind, producer, failed, Path(planner.paths.root))
                    for producer in producers
                    if (failed := find_failed_job(producer))
                ]
        yield ReportSources(
            directory=Path(paths.partial),
            config=ReportConfig.from_study(
                study, ["ncp"] if study.sweep else parts, with_settings=True, failures=failures
            ),
            files=files,
            earlier_code=sorted(earlier_code),
            is_complete=is_complete,
        )


def _describe_failure(kind: str, job: PlannedJob, failed: PlannedJob, root: Path) -> JobOutcome:
    """`failed` is `job`, or one that it depends on."""
    labels = JobOutcome.build_labels(job.rule, job.definition.wildcards, job.config.model_dump())
    log = Path(failed.definition.log).relative_to(root)
    return JobOutcome(kind=kind, labels=labels, reason=f"{failed.rule} failed. Its log is {log}.")
