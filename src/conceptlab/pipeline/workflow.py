"""The object that the Snakefile derives from its config, and that plans its jobs."""

import atexit
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from conceptlab.components.reference import PACKAGE_DIRECTORY
from conceptlab.config.loading import check_unique_keys
from conceptlab.config.study import load_study
from conceptlab.config.sweep import expand_sweep
from conceptlab.errors import InputError
from conceptlab.pipeline import first_pass, lifecycle, preflight
from conceptlab.pipeline.announcements import announce_results
from conceptlab.pipeline.configuration import read_config
from conceptlab.pipeline.costs import CostModel
from conceptlab.pipeline.frozen_run import Run, read_frozen_run
from conceptlab.pipeline.grid import Grid
from conceptlab.pipeline.paths import POINT_WILDCARD, PROJECT_DIRECTORY, StudyPaths
from conceptlab.pipeline.planner import PlannedJob, Planner, Point
from conceptlab.pipeline.request import OWNER_VARIABLE, RUN_VARIABLE
from conceptlab.pipeline.resolution import is_reply_cache_deleted, pin_served_models, select_dtype
from conceptlab.pipeline.resources import build_resources
from conceptlab.pipeline.snakemake import dag, gpu_resources, rules, slurm
from conceptlab.pipeline.snakemake.settings import RunSettings
from conceptlab.store.lock import lock_study


class Pipeline:
    """A cluster job parses the Snakefile again. It then reads its run's frozen config."""

    def __init__(self, workflow: Any, overrides: dict[str, Any], start_directory: Path) -> None:
        self.workflow, self.start_directory = workflow, start_directory
        self.settings = RunSettings(workflow)
        self._is_controller, self._is_dry_run = (
            self.settings.is_controller,
            self.settings.is_dry_run,
        )
        frozen = read_frozen_run(self._is_controller)
        if not frozen:
            with chdir(start_directory):
                for path in self.settings.list_config_files():
                    check_unique_keys(path)
        study = self.study = load_study(frozen.get("config") or read_config(overrides))
        self.sweep = expand_sweep(study)
        self.paths = self._get_paths(POINT_WILDCARD if self.sweep else "")
        """The rules' patterns."""
        self.root_paths = self._get_paths("")
        # A dry run plans a task without its files, to size a study before it has data.
        tasks = [t for t in study.tasks if self._is_dry_run or not preflight.list_missing(study, t)]
        self.grid = Grid(study, self.paths, frozen.get("tasks", tasks))
        self.run = Run(self.root_paths.root, frozen)
        self.uses_conda = self.settings.uses_conda
        self.is_cluster = self.is_executing = self.has_started = False
        self.scheduled_jobs: list[PlannedJob] = []
        self._planner: Planner | None = None
        slurm.patch_workflow(workflow)
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        if self._is_controller:
            os.environ[RUN_VARIABLE] = str(self.run.directory)

    @property
    def failed_tasks(self) -> list[str]:
        return self.run.failed_tasks

    def _get_paths(self, point: str) -> StudyPaths:
        study = self.study
        return StudyPaths(study.results_dir, study.study, study.post_training.full_weights, point)

    def expand_points(self, patterns: Iterable[str], *names: str) -> list[str]:
        """Return `patterns` at the points `names`, by default all.

        As plain strings, the paths do not pin their rule, so its `restore_` rule can make them.
        """
        points = names or self.sweep or [""]
        return [str(each).replace(POINT_WILDCARD, name) for each in patterns for name in points]

    @property
    def command(self) -> str:
        """The shell command of every rule. With `exec`, signals reach the job."""
        python = "python" if self.uses_conda else sys.executable
        launcher = [python, PROJECT_DIRECTORY / "workflow" / "run_job.py", PACKAGE_DIRECTORY]
        escaped = shlex.join(map(str, launcher)).replace("{", "{{").replace("}", "}}")
        return f"exec {escaped} {{threads}} {{output:q}} 2>{{log:q}}"

    @cached_property
    def rule_index(self) -> rules.RuleIndex:
        return rules.RuleIndex(self.workflow)

    def list_cluster_rules(self) -> list[str]:
        return rules.list_cluster_rules(self.workflow)

    def install_rule_overrides(self) -> None:
        """Call this after the last rule."""
        gpu_resources.apply_gpu_resources(self.workflow)
        if self._is_controller:
            self.rule_index.defer_to_planner(self.get_planner)
            dag.wrap_execution(self.workflow, self._control_execution)
        else:
            dag.configure_allocation(self.workflow)

    @property
    def _needs_lock(self) -> bool:
        """A later pass has `--nolock`, and runs under the lock of the run that starts it."""
        return self.is_executing and self.settings.uses_lock

    @contextmanager
    def _control_execution(self) -> Iterator[None]:
        self.is_executing = not self._is_dry_run
        with ExitStack() as stack:
            if self._needs_lock:
                try:
                    stack.enter_context(lock_study(Path(self.root_paths.root)))
                except InputError as error:
                    sys.exit(str(error))
            yield
            if self.is_executing and not self.has_started:  # Snakemake had nothing to do
                lifecycle.store_and_prune_views(self)
            announce_results(self)

    def plan_targets(
        self,
        targets: Collection[str],
        is_cluster: bool,
        is_forced: Callable[[PlannedJob], bool] = lambda job: False,
    ) -> Planner:
        """Plan the jobs of `targets`: rule names or paths, by default `all`."""
        self.is_cluster, root = is_cluster, Path(self.root_paths.root)
        studies = {"": self.study} | {name: point.study for name, point in self.sweep.items()}
        points = {
            name: Point(
                name,
                pin_served_models(study, root.parent, not self._is_dry_run),
                self._get_paths(name),
            )
            for name, study in studies.items()
        }
        planner = self._planner = Planner(
            points,
            self.grid,
            select_dtype(self.study, root, is_cluster),
            self.rule_index.find_producer,
            lambda job: is_forced(job) or is_reply_cache_deleted(job, root),
            self.uses_conda,
        )
        for path in self.rule_index.list_target_paths(targets):
            planner.plan_output(path)
        return planner

    def get_resources(self, uses_gpu: bool = False) -> dict[str, Any]:
        """Return a rule's cluster resources."""
        get_cost_model = self._get_cost_model if self._is_controller else None
        return build_resources(self.study.compute, get_cost_model, uses_gpu)

    def start_run(self) -> None:
        lifecycle.start_run(self)

    def finish_run(self, has_failed: bool) -> None:
        lifecycle.finish_run(self, has_failed)

    def get_planner(self) -> Planner:
        """Plan on first use, since Snakemake knows its targets only once it builds the DAG."""
        if self._planner is None:
            workflow = self.workflow
            if self._needs_lock:
                dag.check_unlocked(workflow, Path(self.root_paths.root))
            is_forced = dag.take_over_dag(workflow, self.run.frozen.get("omitted", []))
            targets = dag.list_dag_targets(workflow)
            try:
                planner = self.plan_targets(targets, self.settings.is_cluster, is_forced)
                if self.is_cluster:
                    pending_rules = {job.rule for job in planner.jobs if not job.result}
                    gpu_resources.check_gpu_resources(workflow, pending_rules)
                if first_pass.run_early_jobs(self, planner):
                    planner = self.plan_targets(targets, self.is_cluster, is_forced)
                dag.omit_outputs(workflow, first_pass.list_blocked_outputs(self, planner))
            except InputError as error:
                sys.exit(str(error))
            if self._is_dry_run:
                errors = preflight.describe_offline_errors(
                    planner, self.is_cluster, self.uses_conda
                )
                atexit.register(print, errors, end="", file=sys.stderr)
        assert self._planner
        return self._planner

    @cache  # noqa: B019
    def _get_cost_model(self) -> CostModel:
        return CostModel(self.get_planner(), self.is_cluster, is_online=not self._is_dry_run)
