"""What the controller does at the start and at the end of a run."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlab.errors import InputError
from conceptlab.files import remove_empty_directories
from conceptlab.pipeline import preflight
from conceptlab.pipeline.acceptance import report_acceptable_results, revoke_acceptance
from conceptlab.pipeline.announcements import announce_jobs
from conceptlab.pipeline.first_pass import list_blocked_outputs
from conceptlab.pipeline.job_log import read_log_state
from conceptlab.pipeline.planner import PlannedJob, iterate_with_upstream
from conceptlab.pipeline.pruning import remove_unplanned_views
from conceptlab.pipeline.requests import write_requests
from conceptlab.pipeline.snakemake import dag, slurm
from conceptlab.pipeline.supervision import supervision
from conceptlab.store.garbage import RUNS_DIRECTORY
from conceptlab.store.resume import RESUME_DIRECTORY

if TYPE_CHECKING:
    from conceptlab.pipeline.workflow import Pipeline


def start_run(pipeline: Pipeline) -> None:
    """Check the study, store what the run could replace, and freeze each job's request."""
    if not pipeline.settings.is_controller:
        return
    planner, pipeline.has_started = pipeline.get_planner(), True
    outputs = dag.list_scheduled_outputs(pipeline.workflow)
    pipeline.scheduled_jobs = [job for job in planner.jobs if job.first_output in outputs]
    is_slurm = pipeline.is_cluster and slurm.is_slurm_run(pipeline.workflow)
    if is_slurm and (errors := [*slurm.check_placements(pipeline.workflow)]):
        raise InputError("\n".join(dict.fromkeys(errors)))
    preflight.check_run(planner, pipeline.scheduled_jobs, pipeline.is_cluster, pipeline.uses_conda)
    store_and_prune_views(pipeline)
    report_acceptable_results(planner, pipeline.scheduled_jobs)
    revoke_acceptance(planner, pipeline.scheduled_jobs)
    pipeline.run.freeze_config(pipeline.study, pipeline.grid.tasks)
    write_requests(
        planner,
        pipeline.scheduled_jobs,
        pipeline.run.directory,
        pipeline.is_cluster,
        pipeline.uses_conda,
    )
    announce_jobs(pipeline)


def store_and_prune_views(pipeline: Pipeline) -> None:
    planner, root = pipeline.get_planner(), Path(pipeline.root_paths.root)
    planner.store.import_views(root)
    if not dag.is_default_run(pipeline.workflow):
        return
    blocked_tasks = {*pipeline.study.tasks} - {*pipeline.grid.tasks}  # their files are missing
    summary = remove_unplanned_views(
        planner.store,
        root,
        planner.jobs,
        pipeline.rule_index.list_view_directories,
        lambda view: view.provenance.wildcards.get("task") in blocked_tasks,
    )
    print(summary.describe(), end="", file=sys.stderr)


def finish_run(pipeline: Pipeline, has_failed: bool) -> None:
    if not pipeline.settings.is_controller:
        return
    store = pipeline.get_planner().store

    def is_current(job: PlannedJob) -> bool:
        view = store.read_view(Path(job.first_output))
        # Snakemake touches each output, so this also records its digest for the next plan.
        digests = [store.digests.get_digest(Path(p), True) for p in job.definition.output_paths]
        return bool(view and (view.key, [*view.output_digests.values()]) == (job.key, digests))

    try:
        if has_failed:
            _run_unblocked_jobs(
                pipeline, [job for job in pipeline.scheduled_jobs if not is_current(job)]
            )
        else:
            dag.check_complete([*iterate_with_upstream(pipeline.scheduled_jobs)], is_current)
            if list_blocked_outputs(pipeline, pipeline.get_planner()):
                names = ", ".join(
                    pipeline.run.failed_tasks + ["CONEM"] * pipeline.run.has_failed_datasets
                )
                raise InputError(f"The first pass failed for {names}. See its errors above.")
    finally:
        shutil.rmtree(pipeline.run.directory, ignore_errors=True)
        for name in (RESUME_DIRECTORY, RUNS_DIRECTORY):
            remove_empty_directories(Path(pipeline.root_paths.root, name))


def _run_unblocked_jobs(pipeline: Pipeline, unfinished: list[PlannedJob]) -> None:
    """Snakemake fails a group as a whole. Run its other jobs, and their dependents, again."""
    failed = [j for j in unfinished if read_log_state(Path(j.definition.log), j.key) == "failed"]
    blocked = set(failed)
    for job in unfinished:
        if not blocked.isdisjoint([*job.upstream, job.original]):
            blocked.add(job)
    can_continue = pipeline.is_cluster and pipeline.settings.keeps_going
    if can_continue and not supervision.is_stopping and failed and len(blocked) < len(unfinished):
        print(f"Continuing without the {len(failed)} failed job(s).", file=sys.stderr, flush=True)
        pipeline.run.omit_outputs([job.first_output for job in failed])
        pipeline.run.run_snakemake(["--nolock", *sys.argv[1:]], pipeline.start_directory)
