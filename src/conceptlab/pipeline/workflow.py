"""What the Snakefile derives from its config, and what happens before and after a run."""

import atexit
import io
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from snakemake.cli import parse_args
from snakemake.settings.types import DeploymentMethod

from conceptlab.config.loading import check_unique_keys, expand_variables, read_yaml
from conceptlab.config.presets import resolve_config
from conceptlab.config.study import load_study
from conceptlab.config.sweep import expand_sweep
from conceptlab.errors import InputError
from conceptlab.files import read_json, remove_empty_directories, write_json
from conceptlab.pipeline import preflight, slurm, snakemake_rules
from conceptlab.pipeline.acceptance import report_acceptable_results, revoke_acceptance
from conceptlab.pipeline.costs import CostModel
from conceptlab.pipeline.grid import Grid
from conceptlab.pipeline.job_log import read_log_state
from conceptlab.pipeline.paths import POINT_WILDCARD, PROJECT_DIRECTORY, STUDY_FILE, StudyPaths
from conceptlab.pipeline.planner import (
    EARLY_RULES,
    PlannedJob,
    Planner,
    Point,
    iterate_with_upstream,
)
from conceptlab.pipeline.pruning import remove_unplanned_views
from conceptlab.pipeline.request import OWNER_VARIABLE, RUN_VARIABLE
from conceptlab.pipeline.requests import write_requests
from conceptlab.pipeline.resolution import is_reply_cache_deleted, pin_served_models, select_dtype
from conceptlab.store.code import PACKAGE_DIRECTORY
from conceptlab.store.garbage import RUNS_DIRECTORY
from conceptlab.store.lock import lock_study
from conceptlab.store.resume import RESUME_DIRECTORY

FIRST_PASS_VARIABLE = "CONCEPTLAB_FIRST_PASS"
SCORING_RULES = [
    f"score_{name}"
    for name in ("concept_ranking", "validation", "substitutes", "sentence_pairs", "benchmark")
]
NCP_DATA_RULES = ("select_sentences", "prepare_task")
LOCAL_EXECUTORS = (None, "local", "dryrun", "touch")


def get_working_directory(config_files: Iterable[Path]) -> Path:
    """Return the directory that paths start from: that of a conceptlab.yaml, else the current."""
    study_files = (Path(path).absolute() for path in config_files if Path(path).name == STUDY_FILE)
    return next((path.parent for path in study_files), Path.cwd())


def read_config(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return config/config.yaml with `overrides`, from `--configfile` and `--config`, on top."""
    defaults = read_yaml(PROJECT_DIRECTORY / "config/config.yaml")
    return dict(expand_variables(resolve_config(defaults, overrides)))


class Pipeline:
    """A cluster job parses the Snakefile again. It then reads its run's frozen config."""

    def __init__(self, workflow: Any, overrides: dict[str, Any], start_directory: Path) -> None:
        self._workflow, self._start_directory = workflow, start_directory
        self._is_controller, self._is_dry_run = (
            workflow.is_main_process,
            workflow.output_settings.dryrun,
        )
        frozen_run = os.environ.get(FIRST_PASS_VARIABLE if self._is_controller else RUN_VARIABLE)
        self._frozen = read_json(Path(frozen_run, "run.json")) if frozen_run else {}
        if not self._frozen:
            with chdir(start_directory):
                command_line = _parse_command_line()
                profiles = (
                    snakemake_rules.list_profile_files(command_line[0]) if command_line else []
                )
                for path in (*workflow.overwrite_configfiles, *profiles):
                    check_unique_keys(path)
        study = self.study = load_study(self._frozen.get("config") or read_config(overrides))
        self.sweep = expand_sweep(study)
        self.paths = self._get_paths(POINT_WILDCARD if self.sweep else "")
        """The rules' patterns."""
        self.root_paths = self._get_paths("")
        # A dry run plans a task without its files, to size a study before it has data.
        tasks = [t for t in study.tasks if self._is_dry_run or not preflight.list_missing(study, t)]
        self.grid = Grid(study, self.paths, self._frozen.get("tasks", tasks))
        self.failed_tasks: list[str] = self._frozen.get("failed_tasks", [])
        """The tasks whose rows the first pass could not prepare. `find_overlaps` omits them."""
        self._has_failed_datasets: bool = self._frozen.get("has_failed_datasets", False)
        self.uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self.is_cluster = self._is_executing = self._has_started = False
        self._planner: Planner | None = None
        self._scheduled: list[PlannedJob] = []
        self._run_directory = Path(self.root_paths.root, RUNS_DIRECTORY, uuid4().hex).absolute()
        slurm.patch_workflow(workflow)
        slurm.inherit_resources(workflow, [*SCORING_RULES, "check_machine"], "score_perplexity")
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        if self._is_controller:
            os.environ[RUN_VARIABLE] = str(self._run_directory)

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
    def rule_index(self) -> snakemake_rules.RuleIndex:
        return snakemake_rules.RuleIndex(self._workflow)

    def list_cluster_rules(self) -> list[str]:
        rules = snakemake_rules.list_stage_rules(self._workflow)
        return [rule.name for rule in rules if "runtime" in rule.resources]

    def install_rule_overrides(self) -> None:
        """Call this after the last rule."""
        if self._is_controller:
            self.rule_index.defer_to_planner(self._get_planner)
            snakemake_rules.wrap_execution(self._workflow, self._control_execution)
        else:
            snakemake_rules.configure_allocation(self._workflow)

    @property
    def _needs_lock(self) -> bool:
        """A later pass has `--nolock`, and runs under the lock of the run that starts it."""
        return self._is_executing and bool(self._workflow.execution_settings.lock)

    @contextmanager
    def _control_execution(self) -> Iterator[None]:
        self._is_executing = not self._is_dry_run
        with ExitStack() as stack:
            if self._needs_lock:
                try:
                    stack.enter_context(lock_study(Path(self.root_paths.root)))
                except InputError as error:
                    sys.exit(str(error))
            yield
            if self._is_executing and not self._has_started:  # Snakemake had nothing to do
                self._store_and_prune_views()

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
        """Return a rule's cluster resources. Memory and time grow with each retry."""

        def estimate_request(rulename: str, wildcards: Any) -> tuple[float, float]:
            if not self._is_controller:
                return 0, 0  # the allocation has been granted
            return self._get_cost_model().estimate_request(rulename, dict(wildcards.items()))

        def get_memory(wildcards: Any, rulename: str, attempt: int) -> int:
            return round(estimate_request(rulename, wildcards)[0] * (1 + (attempt - 1) / 2))

        def get_runtime(wildcards: Any, rulename: str, attempt: int) -> int:
            return max(1, round(estimate_request(rulename, wildcards)[1])) * attempt

        def get_gpu_count(wildcards: Any, input: Any, rulename: str) -> int:
            compute = self.study.compute
            count = 1 if rulename == "ask_for_synonyms" else compute.gpus_per_job
            return count if compute.gpu and input.get("model") else 0

        # A profile limits `slot` to 1, so that the jobs of a group take turns in one allocation.
        resources = {"mem_mb": get_memory, "runtime": get_runtime, "slot": 1}
        return resources | ({"gpu": get_gpu_count} if uses_gpu else {})

    def start_run(self) -> None:
        """Check the study, store what the run could replace, and freeze each job's request."""
        if not self._is_controller:
            return
        planner, self._has_started = self._get_planner(), True
        outputs = snakemake_rules.list_scheduled_outputs(self._workflow)
        self._scheduled = [job for job in planner.jobs if job.first_output in outputs]
        is_slurm = self.is_cluster and slurm.is_slurm_run(self._workflow)
        if is_slurm and (errors := [*slurm.check_placements(self._workflow)]):
            raise InputError("\n".join(dict.fromkeys(errors)))
        preflight.check_run(planner, self._scheduled, self.is_cluster, self.uses_conda)
        self._store_and_prune_views()
        report_acceptable_results(planner, self._scheduled)
        revoke_acceptance(planner, self._scheduled)
        self._freeze_config()
        write_requests(
            planner, self._scheduled, self._run_directory, self.is_cluster, self.uses_conda
        )

    def _store_and_prune_views(self) -> None:
        planner, root = self._get_planner(), Path(self.root_paths.root)
        planner.store.import_views(root)
        if not snakemake_rules.is_default_run(self._workflow):
            return
        blocked_tasks = {*self.study.tasks} - {*self.grid.tasks}  # their files are missing
        summary = remove_unplanned_views(
            planner.store,
            root,
            planner.jobs,
            self.rule_index.list_view_directories,
            lambda view: view.provenance["wildcards"].get("task") in blocked_tasks,
        )
        print(summary.describe(), end="", file=sys.stderr)

    def _freeze_config(self) -> None:
        frozen: dict[str, Any] = {
            "config": self.study.model_dump(mode="json"),
            "tasks": self.grid.tasks,
        }
        frozen["failed_tasks"] = self.failed_tasks
        frozen["has_failed_datasets"] = self._has_failed_datasets
        write_json(self._run_directory / "run.json", self._frozen | frozen)

    def _run_early_jobs(self, planner: Planner) -> bool:
        """Run the pending jobs of `EARLY_RULES` locally, and return whether there were any."""
        jobs = [job for job in planner.jobs if job.rule in EARLY_RULES and not job.result]
        if self._frozen or not self._is_executing or not jobs:
            return False
        if not snakemake_rules.is_dag_filtered(self._workflow):
            preflight.check_study(planner, planner.jobs, self.is_cluster, self.uses_conda)
        self._freeze_config()
        output, resources = self._workflow.output_settings, self._workflow.resource_settings
        cores = resources.local_cores if self.is_cluster else resources.cores
        arguments = [
            *(job.first_output for job in jobs),
            *("--snakefile", self._workflow.main_snakefile, "--executor", "local", "--nolock"),
            *("--cores", str(cores or 1), *["--nocolor"] * output.nocolor),
            *(["--quiet", *map(str, output.quiet)] if output.quiet else []),
            "--keep-going",
            *(["--sdm", "conda"] if self.uses_conda else []),
        ]
        exit_status = self._run_snakemake(arguments, Path.cwd())
        shutil.rmtree(self._run_directory)
        if exit_status:
            self._handle_early_failure(planner, [job.first_output for job in jobs])
        return True

    def _handle_early_failure(self, planner: Planner, early_outputs: list[str]) -> None:
        """Let a failed task block only itself and a failed data set only CONEM, or else raise."""
        pending = [
            j for j in self.plan_targets(early_outputs, self.is_cluster).jobs if not j.result
        ]
        failed_tasks = {j.definition.wildcards["task"] for j in pending if j.rule == "prepare_task"}
        corpus_outputs = [job.first_output for job in pending if job.rule == "find_overlaps"]
        self._has_failed_datasets |= any(job.rule == "find_dataset_overlaps" for job in pending)
        if failed_tasks:
            self.failed_tasks += sorted(failed_tasks)
            self.rule_index.clear_input_cache()
            self._run_early_jobs(self.plan_targets(corpus_outputs, self.is_cluster))
            return
        has_ncp_jobs = any(job.rule in NCP_DATA_RULES for job in planner.jobs)
        if corpus_outputs or not (self._has_failed_datasets and has_ncp_jobs):
            raise InputError("The data could not be prepared, so no other job was started.")

    def _list_blocked_outputs(self, planner: Planner) -> list[str]:
        """What failed in the first pass can succeed in the main one, with overlaps not excluded."""
        return [
            job.first_output
            for job in planner.jobs
            if (job.rule == "fine_tune" and job.definition.wildcards["task"] in self.failed_tasks)
            or (job.rule == "prepare_dataset" and self._has_failed_datasets)
        ]

    def _run_snakemake(self, arguments: list[str], directory: Path) -> int:
        """Run another pass with this run's frozen config."""
        environment = os.environ | {FIRST_PASS_VARIABLE: str(self._run_directory)}
        command = [sys.executable, "-m", "snakemake", *arguments]
        return subprocess.run(command, cwd=directory, env=environment).returncode

    def finish_run(self, has_failed: bool) -> None:
        if not self._is_controller:
            return
        store = self._get_planner().store

        def is_current(job: PlannedJob) -> bool:
            view = store.read_view(Path(job.first_output))
            # Snakemake touches each output, so this also records its digest for the next plan.
            digests = [store.digests.get_digest(Path(p), True) for p in job.definition.output_paths]
            return bool(view and (view.key, [*view.output_digests.values()]) == (job.key, digests))

        try:
            if has_failed:
                self._run_unblocked_jobs([job for job in self._scheduled if not is_current(job)])
            else:
                snakemake_rules.check_complete(
                    [*iterate_with_upstream(self._scheduled)], is_current
                )
                if self._list_blocked_outputs(self._get_planner()):
                    names = ", ".join(self.failed_tasks + ["CONEM"] * self._has_failed_datasets)
                    raise InputError(f"The first pass failed for {names}. See its errors above.")
        finally:
            shutil.rmtree(self._run_directory, ignore_errors=True)
            for name in (RESUME_DIRECTORY, RUNS_DIRECTORY):
                remove_empty_directories(Path(self.root_paths.root, name))

    def _run_unblocked_jobs(self, unfinished: list[PlannedJob]) -> None:
        """Snakemake fails a group as a whole. Run its other jobs, and their dependents, again."""
        failed = [
            j for j in unfinished if read_log_state(Path(j.definition.log), j.key) == "failed"
        ]
        blocked = set(failed)
        for job in unfinished:
            if not blocked.isdisjoint([*job.upstream, job.original]):
                blocked.add(job)
        can_continue = self.is_cluster and self._workflow.execution_settings.keep_going
        if can_continue and failed and len(blocked) < len(unfinished):
            print(
                f"Continuing without the {len(failed)} failed job(s).", file=sys.stderr, flush=True
            )
            frozen = read_json(self._run_directory / "run.json")
            omitted = [*frozen.get("omitted", []), *(job.first_output for job in failed)]
            write_json(self._run_directory / "run.json", frozen | {"omitted": omitted})
            self._run_snakemake(["--nolock", *sys.argv[1:]], self._start_directory)

    def _get_planner(self) -> Planner:
        """Plan on first use, since Snakemake knows its targets only once it builds the DAG."""
        if self._planner is None:
            workflow = self._workflow
            if self._needs_lock:
                snakemake_rules.check_unlocked(workflow, Path(self.root_paths.root))
            is_forced = snakemake_rules.take_over_dag(workflow, self._frozen.get("omitted", []))
            targets = snakemake_rules.list_dag_targets(workflow)
            try:
                planner = self.plan_targets(targets, _is_cluster_run(workflow), is_forced)
                if self._run_early_jobs(planner):
                    planner = self.plan_targets(targets, self.is_cluster, is_forced)
                snakemake_rules.omit_outputs(workflow, self._list_blocked_outputs(planner))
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
        return CostModel(self._get_planner(), self.is_cluster, is_online=not self._is_dry_run)


@cache
def _parse_command_line() -> tuple[Any, Any] | None:
    """Return Snakemake's argument parser and arguments, if it is the running program."""
    if "snakemake" not in sys.argv[0]:
        return None
    # `--directory` has changed the working directory, so a relative profile may not be found.
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()), suppress(SystemExit):
        return parse_args(sys.argv[1:])
    return None


def _is_cluster_run(workflow: Any) -> bool:
    # A dry run replaces the executor that the user named.
    if workflow.output_settings.dryrun and (command_line := _parse_command_line()):
        return command_line[1].executor not in LOCAL_EXECUTORS
    return bool(workflow.non_local_exec)
