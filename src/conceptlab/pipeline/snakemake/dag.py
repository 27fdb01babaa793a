"""What a run schedules, and how it is executed."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from snakemake.exceptions import LockException

from conceptlab.errors import InputError
from conceptlab.pipeline.planner import PlannedJob
from conceptlab.pipeline.snakemake.rules import RESTORE_PREFIX


def take_over_dag(workflow: Any, omitted_outputs: Collection[str]) -> Callable[[PlannedJob], bool]:
    """Switch off Snakemake's own rerun triggers, and return whether the user forces a job."""
    dag = workflow.dag
    workflow.dag_settings.rerun_triggers = frozenset()
    dag.ignore_incomplete = True
    omit_outputs(workflow, omitted_outputs)
    for names in (dag.untilrules, dag.omitrules):
        names.update([RESTORE_PREFIX + name for name in names])
    forced_rules, forced_files = {rule.name for rule in dag.forcerules}, set(dag.forcefiles)
    if omitted_outputs:  # the first pass has already run the forced jobs
        dag.forcerules.clear()
        dag.forcefiles.clear()
        return lambda job: False
    return lambda job: (
        job.rule in forced_rules or not forced_files.isdisjoint(job.definition.output_paths)
    )


def omit_outputs(workflow: Any, paths: Collection[str]) -> None:
    """Leave out the jobs that make `paths`, and their dependents."""
    workflow.dag.omitfiles.update(paths)


def list_dag_targets(workflow: Any) -> list[str]:
    dag = workflow.dag
    return [*(rule.name for rule in dag.targetrules), *map(str, dag.targetfiles)]


def list_scheduled_outputs(workflow: Any) -> set[str]:
    """Return the first output of each job that this run executes, after `--until` and the like."""
    return {str(job.output[0]) for job in workflow.dag.needrun_jobs() if job.output}


def configure_allocation(workflow: Any) -> None:
    """Run an allocation's jobs as children of this process, and go on after a failure.

    SLURM's executor would give each job a step of its own, and a worker ends with its step.
    Snakemake does not pass `--keep-going` on to an allocation.
    """
    workflow.localrules(*(rule.name for rule in workflow.rules))

    @contextmanager
    def keep_going() -> Iterator[None]:
        workflow.execution_settings.keep_going = True
        yield

    wrap_execution(workflow, keep_going)


def wrap_execution(
    workflow: Any, create_context: Callable[[], AbstractContextManager[None]]
) -> None:
    """Build and execute a run's DAG inside a context, but not for `--unlock`, `--dag` and so on."""
    original = workflow.execute

    def execute(*args: Any, **kwargs: Any) -> Any:
        with create_context():
            return original(*args, **kwargs)

    workflow.execute = execute


def check_unlocked(workflow: Any, study_directory: Path) -> None:
    """Refuse a study that a killed controller has left locked, since its jobs may still run.

    Snakemake checks its locks only after the DAG is built, which is after the first pass.
    """
    prefix = f"{study_directory}/"
    if any(path.startswith(prefix) for _, path in workflow.persistence._read_locks()):
        raise LockException


def is_default_run(workflow: Any) -> bool:
    """Return whether the run is to make the whole study, rather than some of its targets."""
    is_default = workflow.default_target in list_dag_targets(workflow)
    return is_default and not is_dag_filtered(workflow)


def is_dag_filtered(workflow: Any) -> bool:
    """Return whether `--until` or `--omit-from` may leave planned jobs out."""
    return bool(workflow.dag_settings.until or workflow.dag_settings.omit_from)


def check_complete(jobs: Collection[PlannedJob], is_current: Callable[[PlannedJob], bool]) -> None:
    """Guard against a Snakemake release that schedules other jobs than the planner's."""
    for job in jobs:
        if not is_current(job):
            raise InputError(f"The run ended, but {job.first_output} is not current. Run it again.")
