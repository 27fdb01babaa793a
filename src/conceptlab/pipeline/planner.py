"""Each job's key, and whether its view is current, can be restored, or must be computed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from conceptlab.components.reference import Component
from conceptlab.config.study import Study
from conceptlab.files import get_file_format, hash_json, read_json
from conceptlab.pipeline.grid import Grid
from conceptlab.pipeline.libraries import select_libraries
from conceptlab.pipeline.paths import PROJECT_DIRECTORY, StudyPaths
from conceptlab.pipeline.stage import MODEL_INPUT, StageConfig, StageContext, load_script
from conceptlab.store.accepted import read_accepted_keys
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.code import (
    SourceFile,
    collect_component_files,
    collect_source_files,
    hash_source_files,
)
from conceptlab.store.provenance import Result, merge_earlier_code

Action = Literal["keep", "restore", "run", "force"]
EARLY_RULES = ("find_overlaps", "find_dataset_overlaps")
"""These run first: later keys depend on their results, or their errors should cost no GPU time."""


class Point(NamedTuple):
    """A point of a sweep, or under the name "" the study itself."""

    name: str
    study: Study
    paths: StudyPaths


class JobDefinition(NamedTuple):
    """A rule with its wildcards applied."""

    rule: str
    wildcards: dict[str, str]
    script_name: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    log: str
    point: str = ""
    """Not among `wildcards`, so that points and studies share keys."""

    @property
    def output_paths(self) -> list[str]:
        return [path for paths in self.outputs.values() for path in paths]


@dataclass(eq=False)
class PlannedJob:
    definition: JobDefinition
    point: Point
    script: Path
    config: StageConfig
    files: dict[str, list[Path]]
    file_digests: dict[str, list[str | None]]
    source_files: dict[str, SourceFile]
    code: str
    libraries: dict[str, str]
    """The minor version of each library that computes it."""
    dtype: str | None
    producers: dict[str, PlannedJob]
    """The job that makes each input path."""
    planned_key: str = ""
    """The key under which today's code stores its result."""
    key: str = ""
    """`planned_key`, or the key of the earlier result that this study has accepted for it."""
    entry_path: Path = field(default_factory=Path)
    action: Action = "run"
    result: Result | None = None
    """The view or entry that serves the job, unless it must be computed."""
    is_view_current: bool = False
    original: PlannedJob | None = None
    """Another point's job with this key, whose result is restored once it has run."""

    @property
    def rule(self) -> str:
        return self.definition.rule

    @cached_property
    def first_output(self) -> str:
        return self.definition.output_paths[0]

    @cached_property
    def upstream(self) -> list[PlannedJob]:
        return list(dict.fromkeys(self.producers.values()))

    @property
    def model_job(self) -> PlannedJob | None:
        paths = self.definition.inputs.get(MODEL_INPUT)
        return self.producers[paths[0]] if paths else None

    @cached_property
    def earlier_code(self) -> list[str]:
        """The accepted code behind this job's result, or else behind its inputs."""
        if self.result:
            return merge_earlier_code([self.result.provenance.earlier_code])
        return merge_earlier_code(job.earlier_code for job in self.upstream)


class Planner:
    """`find_producer` returns the job that makes a path. `is_forced` overrides the store."""

    def __init__(
        self,
        points: dict[str, Point],
        grid: Grid,
        dtype: str,
        find_producer: Callable[[str], JobDefinition | None],
        is_forced: Callable[[PlannedJob], bool] = lambda job: False,
        uses_conda: bool = False,
    ) -> None:
        self.points, self.grid, self.dtype = points, grid, dtype
        _, self.study, self.paths = points[""]
        self.store = ArtifactStore(Path(self.paths.root).parent)
        self.jobs: list[PlannedJob] = []
        """The jobs planned so far, each after those that it depends on."""
        self.accepted_keys = read_accepted_keys(Path(self.paths.root))
        self._uses_conda = uses_conda
        self._find_producer, self._is_forced = find_producer, is_forced
        self._jobs_by_output: dict[str, PlannedJob | None] = {}
        self._jobs_by_key: dict[str, PlannedJob] = {}
        self._describe_code = cache(_describe_code)
        self._get_digest = cache(self.store.digests.get_digest)

    def plan_output(self, path: str) -> PlannedJob | None:
        """Plan the job that makes `path`, and all that it depends on."""
        if path not in self._jobs_by_output:
            self._jobs_by_output[path] = None
            if definition := self._find_producer(path):
                job = self._plan_job(definition)
                self._jobs_by_output |= dict.fromkeys([path, *definition.output_paths], job)
                self.jobs.append(job)
        return self._jobs_by_output[path]

    def has_inputs(self, job: PlannedJob, result: Result, upstream: Callable[[Any], Any]) -> bool:
        """Return whether `result` was made from what `upstream` returns for its producers."""
        inputs, revision, prefix = {}, None, len(job.point.paths.root) + 1
        for name, paths in job.definition.inputs.items():
            for path in paths:
                source: Result | None = upstream(job.producers[path])
                if source is None:
                    return False
                file_name = path.rpartition("/")[2]
                if name == MODEL_INPUT:
                    revision = _read_revision(source.directory / file_name, source.key)
                else:
                    inputs[path[prefix:]] = source.provenance.output_digests[file_name]
        return result.has_inputs(inputs, revision)

    def _plan_job(self, definition: JobDefinition) -> PlannedJob:
        producers = {}
        for path in (path for paths in definition.inputs.values() for path in paths):
            producer = self.plan_output(path)
            assert producer, f"No rule makes {path}, an input of {definition.rule}."
            producers[path] = producer
        script = PROJECT_DIRECTORY / "workflow" / "scripts" / definition.script_name
        config_type: type[StageConfig] = load_script(str(script)).Config
        point = self.points[definition.point]
        context = StageContext(
            point.study,
            self.grid,
            definition.rule,
            definition.wildcards,
            point.paths,
            self._read_early_result,
        )
        config, files = config_type.from_context(context), config_type.list_files(context)
        source_files, code, imports = self._describe_code(
            script, (*config.list_modules(),), (*config.list_components(),)
        )
        job = PlannedJob(
            definition,
            point,
            script,
            config,
            files,
            {name: [*map(self._get_digest, paths)] for name, paths in files.items()},
            source_files,
            code,
            select_libraries(config, imports, point.study, self._uses_conda),
            self.dtype if config.runs_model and MODEL_INPUT in definition.inputs else None,
            producers,
        )
        job.planned_key = compute_key(job)
        for key in filter(None, [self.accepted_keys.get(job.planned_key), job.planned_key]):
            job.key = key
            job.entry_path = self.store.get_entry_path(job.rule, definition.wildcards, key)
            self._choose_action(job)
            if job.result:
                break
        original = self._jobs_by_key.setdefault(job.key, job)
        if original is not job and not original.result and not job.result:
            job.action, job.original = "restore", original
        return job

    def _read_early_result(self, path: str) -> dict[str, Any]:
        """Until the job has run, as in a dry run, assume that its result will not change."""
        job = self.plan_output(path)
        assert job and job.rule in EARLY_RULES
        with suppress(FileNotFoundError, ValueError):
            return read_json(job.result.directory / Path(path).name if job.result else Path(path))
        return {}

    def _choose_action(self, job: PlannedJob) -> None:
        if self._is_forced(job):
            job.action = "force"
            return
        if not all(upstream.result for upstream in job.upstream):
            return  # if the new inputs equal the old, the job will find its entry

        def serves_job(result: Result | None) -> bool:
            return (
                result is not None
                and result.key == job.key
                and self.has_inputs(job, result, lambda upstream: upstream.result)
                and result.is_intact(self.store.digests)
            )

        if serves_job(view := self.store.read_view(Path(job.first_output))):
            # Snakemake reruns everything below a job that it runs, so those jobs are restored.
            is_settled = all(upstream.action == "keep" for upstream in job.upstream)
            job.action, job.result = "keep" if is_settled else "restore", view
            job.is_view_current = True
        elif serves_job(entry := self.store.read_entry(job.entry_path)):
            job.action, job.result = "restore", entry


def compute_key(job: PlannedJob) -> str:
    definition = job.definition
    inputs = {
        name: [(job.producers[path].key, path.rpartition("/")[2]) for path in paths]
        for name, paths in definition.inputs.items()
    }
    return hash_json(
        {
            "rule": job.rule,
            "wildcards": definition.wildcards,
            "settings": job.config.get_key_settings(any(job.files.values())),
            "files": job.file_digests,
            "formats": {name: [*map(get_file_format, paths)] for name, paths in job.files.items()},
            "inputs": inputs,
            "dtype": job.dtype,
            "code": job.code,
            "libraries": job.libraries,
        }
    )


def _describe_code(
    script: Path, modules: tuple[str, ...], components: tuple[Component, ...]
) -> tuple[dict[str, SourceFile], str, frozenset[str]]:
    """Return a stage's source files, their digest, and the top-level modules that they import."""
    files = collect_source_files(script, modules)
    for component in components:  # two components can have modules of one name
        prefix = "" if component.is_built_in else f"{component.reference}/"
        files |= {prefix + name: file for name, file in collect_component_files(component).items()}
    imports = frozenset(name for file in files.values() for name in file.imports)
    return files, hash_source_files(files), imports


@cache
def _read_revision(manifest: Path, key: str) -> str:
    return str(read_json(manifest)["revision"])


def iterate_with_upstream(jobs: Iterable[PlannedJob]) -> Iterator[PlannedJob]:
    """Yield `jobs` and all that they depend on, each once and after its inputs."""
    seen: set[PlannedJob] = set()

    def visit(job: PlannedJob) -> Iterator[PlannedJob]:
        if job not in seen:
            seen.add(job)
            for upstream in job.upstream:
                yield from visit(upstream)
            yield job

    for job in jobs:
        yield from visit(job)
