"""Corrections to Snakemake's SLURM executor, without which a run can wait for ever.

They wrap internals of snakemake-executor-plugin-slurm 2.8, which `make test-slurm` exercises.
"""

import re
import shlex
from collections.abc import AsyncIterator, Iterator
from functools import cache, wraps
from os.path import expandvars
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake.resources import Resource
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from conceptlab.pipeline.snakemake.gpu_resources import GPU_PREFIX, select_gpu_resources
from conceptlab.pipeline.snakemake.partitions import check_allocation, get_time_limit

PLACEMENT_OPTIONS = ("slurm_account", "slurm_partition")


def patch_workflow(workflow: Any) -> None:
    """Call this before the first rule. The executor is patched only if the run uses it."""
    _patch_resource_parser()
    execute = workflow.execute

    def execute_patched(*args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs["executor_settings"], plugin.ExecutorSettings):
            _patch_plugin()
        return execute(*args, **kwargs)

    workflow.execute = execute_patched


@cache
def _patch_plugin() -> None:
    _patch_status_queries()
    _patch_submission()
    _patch_error_messages()


@cache
def _patch_resource_parser() -> None:
    evaluate = Resource.cli_evaluator

    @wraps(evaluate)
    def evaluate_resource(name: str, value: str, **context: Any) -> Any:
        """Snakemake evaluates a profile's values as Python, in which `all` is a function."""
        is_name = name.removeprefix(GPU_PREFIX) in PLACEMENT_OPTIONS and value.isidentifier()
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

    def get_submit_command(job: Any, *args: Any, **kwargs: Any) -> str:
        """Without `--nodes`, a job's GPUs can be on several nodes. By default, SLURM keeps a job
        that exceeds its partition's time limit queued for ever."""
        command = format_command(job, *args, **kwargs)
        if (job.resources.get("runtime") or 0) > (limit := get_time_limit(job)):
            command = re.sub(r" -t \d+", f" -t {limit:.0f}", command, count=1)
        return command if job.resources.get("nodes") else f"{command} --nodes=1"

    format_command, plugin.get_submit_command = plugin.get_submit_command, get_submit_command
    plugin.set_gres_string, plugin.Executor.run_job = set_gres_string, run_job


def _patch_error_messages() -> None:
    print_error = plugin.Executor.print_job_error

    def print_job_error(executor: Any, info: Any, msg: str | None = None, **options: Any) -> None:
        if msg and info.job.is_group():  # Snakemake discards a group's message
            executor.logger.error(msg)
        print_error(executor, info, msg, **options)

    plugin.Executor.print_job_error = print_job_error


def is_slurm_run(workflow: Any) -> bool:
    return isinstance(workflow.executor_settings, plugin.ExecutorSettings)


def check_placements(workflow: Any) -> Iterator[str]:
    """Yield an error for each account, partition and time limit that the run's jobs violate."""
    allocations: dict[Any, list[Any]] = {}
    for job in workflow.dag.needrun_jobs():
        if not job.is_local:
            allocations.setdefault(workflow.dag.get_job_group(job) or job, []).append(job)
    for jobs in allocations.values():
        yield from check_allocation(jobs, workflow.globals["study"].compute.time_factor)


def list_profile_placements(args: Any) -> set[tuple[str, str]]:
    """Return the accounts and partitions that Snakemake's parsed `args` name, if they use SLURM."""
    if args.executor != "slurm":
        return set()
    defaults = {**(args.default_resources or {})}
    gpu_resources = select_gpu_resources(defaults)

    def get_placement(resources: Any) -> tuple[str, str]:
        values = map({**defaults, **resources}.get, PLACEMENT_OPTIONS)
        texts = (expandvars(str(value.raw)).strip("'\"") if value else "" for value in values)
        # An expression is checked when a run evaluates it.
        account, partition = (text if re.fullmatch(r"[\w,.-]*", text) else "" for text in texts)
        return account, partition

    return {*map(get_placement, [{}, gpu_resources, *(args.set_resources or {}).values()])}
