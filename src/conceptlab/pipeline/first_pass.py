"""The jobs that run before the rest of a study is planned, and what their failure blocks."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlab.errors import InputError
from conceptlab.pipeline import preflight
from conceptlab.pipeline.planner import EARLY_RULES, Planner
from conceptlab.pipeline.snakemake import dag

if TYPE_CHECKING:
    from conceptlab.pipeline.workflow import Pipeline

NCP_DATA_RULES = ("select_sentences", "prepare_task")


def run_early_jobs(pipeline: Pipeline, planner: Planner) -> bool:
    """Run the pending jobs of `EARLY_RULES` locally, and return whether there were any."""
    jobs = [job for job in planner.jobs if job.rule in EARLY_RULES and not job.result]
    if pipeline.run.frozen or not pipeline.is_executing or not jobs:
        return False
    if not dag.is_dag_filtered(pipeline.workflow):
        preflight.check_study(planner, planner.jobs, pipeline.is_cluster, pipeline.uses_conda)
    pipeline.run.freeze_config(pipeline.study, pipeline.grid.tasks)
    outputs = [job.first_output for job in jobs]
    arguments = [*outputs, *pipeline.settings.build_local_arguments(pipeline.is_cluster)]
    exit_status = pipeline.run.run_snakemake(arguments, Path.cwd())
    shutil.rmtree(pipeline.run.directory)
    if exit_status:
        _handle_early_failure(pipeline, planner, outputs)
    return True


def _handle_early_failure(pipeline: Pipeline, planner: Planner, early_outputs: list[str]) -> None:
    """Let a failed task block only itself and a failed data set only CONEM, or else raise."""
    pending = [
        j for j in pipeline.plan_targets(early_outputs, pipeline.is_cluster).jobs if not j.result
    ]
    failed_tasks = {j.definition.wildcards["task"] for j in pending if j.rule == "prepare_task"}
    corpus_outputs = [job.first_output for job in pending if job.rule == "find_overlaps"]
    pipeline.run.has_failed_datasets |= any(job.rule == "find_dataset_overlaps" for job in pending)
    if failed_tasks:
        pipeline.run.failed_tasks += sorted(failed_tasks)
        pipeline.rule_index.clear_input_cache()
        run_early_jobs(pipeline, pipeline.plan_targets(corpus_outputs, pipeline.is_cluster))
        return
    has_ncp_jobs = any(job.rule in NCP_DATA_RULES for job in planner.jobs)
    if corpus_outputs or not (pipeline.run.has_failed_datasets and has_ncp_jobs):
        raise InputError("The data could not be prepared, so no other job was started.")


def list_blocked_outputs(pipeline: Pipeline, planner: Planner) -> list[str]:
    """What failed in the first pass can succeed in the main one, with overlaps not excluded."""
    return [
        job.first_output
        for job in planner.jobs
        if (
            job.rule == "fine_tune"
            and job.definition.wildcards["task"] in pipeline.run.failed_tasks
        )
        or (job.rule == "prepare_dataset" and pipeline.run.has_failed_datasets)
    ]
