"""Before the first job: everything that the planned jobs lack, each with its remedy."""

import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from conceptlab.components.loading import bind_settings
from conceptlab.concepts.language_support import check_source_language
from conceptlab.config.study import Study
from conceptlab.config.training import Model
from conceptlab.data.collectors.page_cache import PageCache
from conceptlab.data.hub import read_model_config, resolve_dataset_revision, resolve_model_directory
from conceptlab.devices.gpus import check_build_tools
from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.languages.registry import ENGLISH, get_language
from conceptlab.languages.resources import get_tagger_directory
from conceptlab.modeling.architectures import check_causal, estimate_size_billions
from conceptlab.modeling.quantization import check_quantization
from conceptlab.modeling.validation import check_model_directory
from conceptlab.pipeline import hardware
from conceptlab.pipeline.costs import CostModel
from conceptlab.pipeline.environments import get_vllm_python, install_vllm
from conceptlab.pipeline.external_models import check_external_models
from conceptlab.pipeline.paths import COLLECTED_DIRECTORY
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.pipeline.requests import get_model
from conceptlab.pipeline.resolution import has_gpus
from conceptlab.training.tracking import check_mlflow

MAX_CPU_MODEL_BILLIONS = 3
TAGGING_RULES = ("find_nouns", "build_sets", "sample_distractors", "read_substitutes")
NON_ENGLISH_TAGGING_RULES = ("select_sentences", "find_overlaps", "judge_sets")


def list_missing(study: Study, task: str) -> list[Path]:
    paths = study.list_data_files(*study.catalog.tasks[task].files.values())
    return [path for path in paths if not path.is_file()]


def describe_offline_errors(planner: Planner, is_cluster: bool, uses_conda: bool) -> str:
    """Return the errors that need no network, for a dry run."""
    preflight = _Preflight(planner, planner.jobs, is_cluster, uses_conda, is_online=False)
    return preflight.describe_task_errors() + preflight.describe_study_errors()


def check_run(
    planner: Planner, jobs: Sequence[PlannedJob], is_cluster: bool, uses_conda: bool
) -> None:
    """Raise if `jobs` cannot run. Otherwise fetch what offline jobs need from the network."""
    preflight = check_study(planner, jobs, is_cluster, uses_conda)
    print(preflight.describe_task_errors(), end="", file=sys.stderr)
    if preflight.runs_vllm:
        install_vllm(planner.study)


def check_study(
    planner: Planner, jobs: Sequence[PlannedJob], is_cluster: bool, uses_conda: bool
) -> _Preflight:
    preflight = _Preflight(planner, jobs, is_cluster, uses_conda, is_online=True)
    if errors := preflight.describe_study_errors():
        raise InputError(preflight.describe_task_errors() + errors.rstrip())
    return preflight


def _format_list(heading: str, errors: list[str]) -> str:
    return "\n  - ".join([heading, *dict.fromkeys(errors)]) + "\n" if errors else ""


def _catch_errors(function: Callable[..., object], *args: object) -> Iterator[str]:
    try:
        function(*args)
    except InputError as error:
        yield str(error)


class _Preflight:
    def __init__(
        self,
        planner: Planner,
        jobs: Sequence[PlannedJob],
        is_cluster: bool,
        uses_conda: bool,
        is_online: bool,
    ) -> None:
        self._planner, self._study = planner, planner.study
        self._jobs = [job for job in jobs if not job.result]
        self._is_cluster = is_cluster
        self._has_gpus = has_gpus(self._study, is_cluster)
        self._uses_conda, self._is_online = uses_conda, is_online
        self.runs_vllm = any(job.config.needs_vllm() for job in self._jobs)

    def describe_task_errors(self) -> str:
        return _format_list("These tasks cannot run:", [*self._check_tasks()])

    def describe_study_errors(self) -> str:
        return _format_list("The study cannot start:", [*self._check_study()])

    def _check_tasks(self) -> Iterator[str]:
        """A task's errors block only that task."""
        for name in self._study.tasks:
            hint = self._study.catalog.tasks[name].where or ""
            for path in list_missing(self._study, name):
                yield f"{name}: {path} is missing. Put it there, or remove it from `tasks`. {hint}"
        yield from self._check_datasets("download_task")

    def _check_study(self) -> Iterator[str]:
        for job in self._jobs:
            config: Any = job.config
            for path in (path for paths in job.files.values() for path in paths):
                if job.rule != "prepare_task" and not path.is_file():
                    yield (
                        f"{path} is missing. Put it there, name the right directory with "
                        "`--config data_dir=DIRECTORY`, or change its entry under `catalog`."
                    )
            if job.rule == "collect_corpus":
                directory = self._study.resolve_data_path(COLLECTED_DIRECTORY)
                yield from _catch_errors(PageCache(config.collection, directory).check_key)
        yield from self._check_components()
        yield from self._check_models()
        yield from check_external_models(self._jobs)
        yield from self._check_datasets("download_corpus", "download_dataset", "download_ratings")
        yield from self._check_extras()
        yield from self._check_language()
        if self.runs_vllm:
            yield from self._check_vllm()
        costs = CostModel(self._planner, self._is_cluster, self._is_online)
        yield from hardware.check_disk(self._planner, self._jobs, costs)
        if self._has_gpus and not self._is_cluster and any(job.dtype for job in self._jobs):
            yield from hardware.check_gpus(self._jobs, costs)
            if self.runs_vllm and not self._study.compute.vllm_python:
                yield from _catch_errors(check_build_tools)
        is_inherited = self._study.compute.dtype == "auto" and self._planner.dtype == "bfloat16"
        if is_inherited and not self._has_gpus and any(job.dtype for job in self._jobs):
            yield (
                "This study's results were computed on a GPU in bfloat16, and this machine has "
                "none. Use `--profile slurm`, or set `compute.gpu: false` to redo them in float32."
            )

    def _check_components(self) -> Iterator[str]:
        """Loading a config imports no file of the user's, so their settings are checked here."""
        for point in self._planner.points.values():
            for key, component, settings in point.study.list_components():
                if not component.is_built_in:
                    errors = _catch_errors(bind_settings, component, settings)
                    yield from (f"{key}: {error}" for error in errors)

    def _check_language(self) -> Iterator[str]:
        language, rules = self._study.language, {job.rule for job in self._jobs}
        if errors := [*_catch_errors(get_language, language)]:
            yield f"language: {errors[0]}"
            return
        for study in (point.study for point in self._planner.points.values()):
            for name in study.called_sources:
                source = study.catalog.sources[name]
                for error in _catch_errors(check_source_language, source, language):
                    yield f"catalog.sources.{name}: {error}"
        if language != ENGLISH and "collect_corpus" in rules:
            yield (
                f"language: it is {language!r}, but `collect` gives English text only. Give each "
                "domain `files` or `hub` under `catalog.corpora`."
            )
        tagging_rules = TAGGING_RULES + (() if language == ENGLISH else NON_ENGLISH_TAGGING_RULES)
        if self._is_online and rules.intersection(tagging_rules):
            yield from _catch_errors(get_tagger_directory, language)

    def _check_extras(self) -> Iterator[str]:
        tracking = self._study.tracking
        needs_harness = any(job.rule.endswith("_benchmark") for job in self._jobs)
        needs_openai = any(
            job.rule == "ask_for_synonyms" and job.config.needs_network() for job in self._jobs
        )
        for module, extra, is_needed in (
            ("openai", "openai", needs_openai),
            ("lm_eval", "harness", needs_harness),
            ("wandb", "wandb", tracking.wandb),
            ("mlflow", "mlflow", tracking.mlflow),
        ):
            if is_needed and not self._uses_conda and not find_spec(module):
                yield f"This config needs {module}. Install conceptlab with the extra `[{extra}]`."
        if tracking.mlflow and self._is_online and find_spec("mlflow"):
            yield from _catch_errors(check_mlflow, tracking.mlflow)

    def _check_datasets(self, *rules: str) -> Iterator[str]:
        for job in self._jobs:
            if self._is_online and job.rule in rules:
                yield from _catch_errors(resolve_dataset_revision, getattr(job.config, "hub"))  # noqa: B009

    def _check_vllm(self) -> Iterator[str]:
        if self._study.compute.vllm_python:
            if not (python := get_vllm_python(self._study)).exists():
                yield f"`compute.vllm_python` is {python}, which is missing."
        elif not self._has_gpus:
            yield (
                "vLLM's release needs a GPU, and its jobs would have none. Give the source "
                "`backend: transformers`, or name a CPU build of vLLM in `compute.vllm_python`."
            )

    def _check_models(self) -> Iterator[str]:
        """A model that a job will download is only inspected. Others must be in the cache."""
        users = {job.model_job: job for job in self._jobs if job.model_job}
        for download, job in users.items():
            model = get_model(download)
            if download.result and not model.local_directory:
                model = Model(
                    **read_json(download.result.directory / Path(download.first_output).name)
                )
            billions = model.parse_size_billions()
            try:
                if self._is_online or model.local_directory:
                    config = read_model_config(model)
                    billions = estimate_size_billions(config)
                    check_causal(config)
                    if not job.config.needs_vllm():  # vLLM has its own AWQ and GPTQ kernels
                        check_quantization(config)
                if model.local_directory:
                    check_model_directory(model.local_directory)
                if self._is_online and download.result:
                    resolve_model_directory(model)
            except InputError as error:
                yield str(error)
            wants_gpu = self._study.compute.gpu and job.dtype
            if wants_gpu and not self._has_gpus and billions > MAX_CPU_MODEL_BILLIONS:
                yield (
                    f"{model.name} needs a GPU, and this machine has none. Use `--profile slurm` "
                    "or a smaller model, or set `compute.gpu: false` to run it on the CPU."
                )
