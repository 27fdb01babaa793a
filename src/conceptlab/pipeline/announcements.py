"""The events that describe a run's plan and its results."""

from pathlib import Path
from typing import TYPE_CHECKING

from conceptlab.pipeline.costs import LAUNCH_SECONDS, CostModel
from conceptlab.pipeline.events import JobDescription, JobsScheduled, RunFinished
from conceptlab.pipeline.paths import get_live_directory
from conceptlab.pipeline.planner import PlannedJob
from conceptlab.pipeline.supervision import supervision

if TYPE_CHECKING:
    from conceptlab.pipeline.workflow import Pipeline

RESTORE_STAGE, REPORT_STAGE = "restore", "report"


def announce_jobs(pipeline: Pipeline) -> None:
    if not supervision.is_active:
        return
    costs = CostModel(pipeline.get_planner(), pipeline.is_cluster)
    jobs = [_describe_job(job, costs, pipeline.root_paths.root) for job in pipeline.scheduled_jobs]
    supervision.send_event(
        JobsScheduled(study=pipeline.study.study, jobs=jobs, is_main_pass=not pipeline.run.frozen)
    )


def _describe_job(job: PlannedJob, costs: CostModel, root: str) -> JobDescription:
    is_restored, log = job.action == "restore", Path(job.definition.log).absolute()
    stage = REPORT_STAGE if job.config.is_summary else job.rule
    is_training = "curve" in job.definition.outputs and not is_restored
    live_directory = get_live_directory(Path(root), Path(job.first_output)).absolute()
    values = [f"seed{v}" if name == "seed" else v for name, v in job.definition.wildcards.items()]
    return JobDescription(
        id=job.first_output,
        name=" ".join(filter(None, [job.rule, job.point.name, "/".join(values)])),
        stage=RESTORE_STAGE if is_restored else stage,
        key=job.key,
        log=log.with_suffix(".restore.log") if is_restored else log,
        live_directory=live_directory if is_training else None,
        estimated_seconds=LAUNCH_SECONDS if is_restored else costs.estimate_cost(job).seconds,
    )


def announce_results(pipeline: Pipeline) -> None:
    """Call this after a successful run. A job that `--until` left out may have a stale view."""
    if not supervision.is_active or pipeline.run.frozen:
        return
    scheduled, root = set(pipeline.scheduled_jobs), Path(pipeline.root_paths.root).absolute()
    outputs = [
        Path(path).absolute()
        for job in pipeline.get_planner().jobs
        if job.is_view_current or job in scheduled
        for path in job.definition.output_paths
    ]
    verdict = Path(pipeline.root_paths.get_tables("verdict")["verdict"][0]).absolute()
    reports = [path for path in outputs if path.suffix == ".html"]
    supervision.send_event(
        RunFinished(
            directory=root,
            verdict=verdict if verdict in outputs else None,
            # A sweep's own report links to those of its points.
            reports=[path for path in reports if path.parent == root] or reports,
            note=pipeline.study.note or "",
        )
    )
