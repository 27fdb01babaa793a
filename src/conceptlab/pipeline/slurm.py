"""Corrections to Snakemake's SLURM executor, without which a run can wait for ever.

They wrap internals of snakemake-executor-plugin-slurm 2.8, which `make test-slurm` exercises.
"""

import logging
import shlex
import subprocess
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import cache
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake.resources import Resource
from snakemake_executor_plugin_slurm.accounts import validate_account
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

PLACEMENT_OPTIONS = {"slurm_account": "--account", "slurm_partition": "--partition"}


@cache
def patch_executor() -> None:
    _patch_status_queries()
    _patch_submission()
    _patch_error_messages()
    evaluate = Resource.cli_evaluator

    def evaluate_resource(name: str, value: str, **context: Any) -> Any:
        """Snakemake evaluates a profile's values as Python, in which `all` is a function."""
        is_name = name in PLACEMENT_OPTIONS and value.isidentifier()
        return value if is_name else evaluate(name, value, **context)

    Resource.cli_evaluator = staticmethod(evaluate_resource)


def _patch_status_queries() -> None:
    query, check_jobs = plugin.query_job_status, plugin.Executor.check_active_jobs
    executors: list[tuple[Any, list[str]]] = []

    async def check_active_jobs(executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        executors[:] = [(executor, [job.external_jobid for job in jobs])]
        async for job in check_jobs(executor, jobs):
            yield job

    async def query_job_status(command: str, logger: Any) -> Any:
        ((executor, job_ids),) = executors
        is_squeue = command.startswith("squeue")
        if is_squeue:  # hidden partitions, and other clusters, are not listed by default
            clusters = ",".join(executor._submitted_job_clusters)
            command += " --all" + (f" --clusters {shlex.quote(clusters)}" if clusters else "")
        states, seconds = await query(command, logger)
        if states is not None:
            if executor.workflow.executor_settings.no_requeue:
                states = {i: "FAILED" if s == "PREEMPTED" else s for i, s in states.items()}
            if is_squeue:  # it forgets a job after MinJobAge, and then its outputs decide
                states = dict.fromkeys(job_ids, "UNKNOWN") | states
        return states, seconds

    plugin.query_job_status, plugin.Executor.check_active_jobs = query_job_status, check_active_jobs
    plugin.get_min_job_age = lambda: 2**31  # else a short one selects sacct, which may not work


def _patch_submission() -> None:
    format_gres, submit = plugin.set_gres_string, plugin.Executor.run_job

    def set_gres_string(job: Any) -> str:
        """A GPU in `gres` replaces the rule's own `--gpus`, which such a site may reject."""
        options = format_gres(job)
        return options.partition(" --gpus=")[0] if "--gres=gpu" in options else options

    def run_job(executor: Any, job: Any) -> None:
        try:
            submit(executor, job)
        except AttributeError as error:  # the plugin's error handler fails on a group
            message = f"The submission failed: {error.__context__ or error}"
            executor._report_job_error_threadsafe(SubmittedJobInfo(job), message)

    plugin.set_gres_string, plugin.Executor.run_job = set_gres_string, run_job


def _patch_error_messages() -> None:
    print_error = plugin.Executor.print_job_error

    def print_job_error(executor: Any, info: Any, msg: str | None = None, **options: Any) -> None:
        if msg and info.job.is_group():  # Snakemake discards a group's message
            executor.logger.error(msg)
        print_error(executor, info, msg, **options)

    plugin.Executor.print_job_error = print_job_error


def inherit_resources(workflow: Any, rules: Iterable[str], model_rule: str) -> None:
    """Give `rules` the profile's resources of `model_rule`, unless the profile names them."""
    resources = workflow.resource_settings._parsed_overwrite_resources
    for rule in rules if model_rule in resources else []:
        resources.setdefault(rule, resources[model_rule])


def is_slurm_run(workflow: Any) -> bool:
    return isinstance(workflow.executor_settings, plugin.ExecutorSettings)


def check_placements(workflow: Any) -> Iterator[str]:
    """Yield an error for each account and partition of the run's jobs that SLURM refuses."""
    jobs = {job.rule.name: job for job in workflow.dag.needrun_jobs() if not job.is_local}
    placements = {
        tuple(str(job.resources.get(name) or "") for name in PLACEMENT_OPTIONS)
        for job in jobs.values()
        if not any(map(job.resources.get, ("cluster", "clusters", "slurm_cluster")))
    }
    for accounts, partition in sorted(placements):
        try:
            for account in accounts.replace(",", " ").split():
                validate_account(account, logging.getLogger(__name__))
        except WorkflowError as error:
            yield f"The profile's slurm_account={accounts!r} cannot be used. {error}"
        command = ["sinfo", "--all", "--noheader", "--format=%R"]
        known = subprocess.run(command, capture_output=True, text=True).stdout.split()
        if known and not set(known).issuperset(filter(None, partition.split(","))):
            yield f"The profile's slurm_partition={partition!r} is unknown. Choices: {known}."
