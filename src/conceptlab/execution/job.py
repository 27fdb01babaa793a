"""One job: its request is verified, its script runs, and its outputs become a store entry."""

import logging
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import conceptlab
from conceptlab.concepts.backends import VLLM_PYTHON_VARIABLE
from conceptlab.errors import InputError
from conceptlab.execution.divergence import check_entry_divergence, run_with_divergence_check
from conceptlab.files import hash_file, hash_json, read_json
from conceptlab.pipeline.request import JobRequest
from conceptlab.pipeline.stage import MODEL_INPUT, load_script
from conceptlab.store.artifacts import ArtifactStore, write_view
from conceptlab.store.code import SourceFile
from conceptlab.store.libraries import get_minor_version, query_version, read_version
from conceptlab.store.provenance import FORMAT_VERSION, Provenance, Result, merge_earlier_code
from conceptlab.store.resume import CHECKPOINT_DIRECTORY, get_resume_directory, request_verifier

RECORDED_PACKAGES = (
    *("torch", "transformers", "tokenizers", "peft", "bitsandbytes", "openai", "spacy"),
    *("nltk", "lemminflect", "inflect", "wordfreq", "scipy", "datasets", "numpy", "pandas"),
    *("pyarrow", "lm_eval", "rensa", "py3langid"),
)
log = logging.getLogger(__name__)


class StaleRequestError(InputError):
    """Something in a job's key changed after the run was planned."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(f"{path} has changed since this run was planned. Start the run again.")


class Job:
    """What a stage's `run` function sees."""

    def __init__(
        self, request: JobRequest, output_directory: Path, resume_directory: Path, thread_count: int
    ) -> None:
        self.request, self.wildcards = request, request.wildcards
        self.inputs = {name: [*map(Path, paths)] for name, paths in request.inputs.items()}
        self.files = {name: [*map(Path, paths)] for name, paths in request.files.items()}
        self.output_directory, self.thread_count = output_directory, thread_count
        self.checkpoint_directory = resume_directory / CHECKPOINT_DIRECTORY
        self.earlier_code: list[str] = []
        """The accepted code behind the inputs."""
        self.notes: dict[str, Any] = {}
        """Added to the provenance."""
        self.finalizers: list[Callable[[], None]] = []
        """Called after `run` has succeeded."""

    def get_input(self, name: str) -> Path:
        (path,) = self.inputs[name]
        return path

    def get_file_groups(self, prefix: str) -> list[list[Path]]:
        return [paths for name, paths in self.files.items() if name.startswith(prefix)]

    def write_rows(self, output: str, rows: Any, identity: Any) -> None:
        """Write the DataFrame `rows` with the fields of `identity` as columns that name its run."""
        rows.assign(**dict(identity)).to_parquet(self.get_output(output), index=False)

    def get_output(self, name: str) -> Path:
        (path,) = self.request.outputs[name]
        return self.output_directory / Path(path).name


def read_model(request: JobRequest) -> dict[str, Any] | None:
    """Return the job's pinned model, under its current name."""
    if MODEL_INPUT not in request.inputs:
        return None
    return {**read_json(Path(request.inputs[MODEL_INPUT][0])), "name": request.model_name}


def execute_request(request: JobRequest, thread_count: int, rank: int = 0) -> None:
    """Make the request's view current, by running its script only if no entry serves.

    Every rank runs the script, and rank 0 keeps its outputs.
    """
    study_directory = Path(request.study_directory)
    store = ArtifactStore(study_directory.parent)
    upstream = _verify_inputs(request, store)
    inputs = {
        str(Path(path).relative_to(request.point_directory)): upstream[path].output_digests[
            Path(path).name
        ]
        for name, paths in request.inputs.items()
        for path in paths
        if name != MODEL_INPUT
    }
    model = read_model(request)
    revision = model["revision"] if model else None

    def can_reuse(entry: Result) -> bool:
        return request.action != "force" and entry.has_inputs(inputs, revision)

    entry = store.read_entry(store.get_entry_path(request.rule, request.wildcards, request.key))
    if not rank and entry and can_reuse(entry) and entry.is_intact(store.digests):
        check_entry_divergence(request, entry)
        write_view(entry, request.first_output.parent)
        return
    if request.action == "restore":
        raise StaleRequestError(f"The store entry of {request.first_output}")

    def verify_request() -> None:
        _verify_sources(request, store)
        _verify_inputs(request, store)

    _verify_sources(request, store)
    _verify_libraries(request)
    resume_directory = get_resume_directory(study_directory, request.first_output)
    resume_directory /= hash_json([request.key, inputs, revision])
    if request.vllm_python:
        os.environ[VLLM_PYTHON_VARIABLE] = request.vllm_python
    start_time = time.monotonic()
    with store.create_staging_directory() as staged:
        job = Job(request, staged, resume_directory, thread_count)
        job.earlier_code = merge_earlier_code(
            view.provenance.earlier_code for view in upstream.values()
        )
        # Every checkpoint is verified before it is saved, so all stay valid after a failure.
        token = request_verifier.set(verify_request)
        try:
            script = load_script(request.script)
            run = partial(script.run, job, script.Config.model_validate(request.settings))
            # A summary reports diverged models; other jobs cannot use them.
            run_with_divergence_check(
                job, run, [] if script.Config.is_summary else upstream.values()
            )
            for finalize in job.finalizers:
                finalize()
        finally:
            request_verifier.reset(token)
            verify_request()
            _verify_libraries(request)
        if rank:
            return
        record = _build_provenance(job, inputs) | {
            **({"model": model} if model else {}),
            "result_version": script.Config.result_version,
            "threads": thread_count,
            "processes": request.process_count,
            "seconds": round(time.monotonic() - start_time, 2),
        }
        entry = store.commit(staged, Provenance.model_validate(record), can_reuse)
    write_view(entry, request.first_output.parent)
    shutil.rmtree(resume_directory, ignore_errors=True)


def _verify_inputs(request: JobRequest, store: ArtifactStore) -> dict[str, Result]:
    """Return the view that holds each input, after checking its key and the input's digest."""
    views: dict[Path, Result] = {}
    for first_output, key in request.input_keys.items():
        view = store.read_view(Path(first_output))
        if not view or view.key != key:
            raise StaleRequestError(first_output)
        views |= {view.directory / name: view for name in view.output_digests}
    paths = [Path(path) for paths in request.inputs.values() for path in paths]
    for path in paths:
        if store.digests.get_digest(path) != views[path].output_digests[path.name]:
            raise StaleRequestError(path)
    return {name: views[Path(name)] for names in request.inputs.values() for name in names}


def _verify_sources(request: JobRequest, store: ArtifactStore) -> None:
    """Check the code, the user's files and a local model against their planned digests."""
    for source in (SourceFile(*fields) for fields in request.source_files):
        if not source.is_unchanged():
            raise StaleRequestError(source.path)
    for path, digest in (*_list_file_digests(request), *request.model_files.items()):
        if store.digests.get_digest(Path(path)) != digest:
            raise StaleRequestError(path)


def _read_job_version(request: JobRequest, name: str) -> str | None:
    if name == "vllm":
        return request.vllm_python and query_version(name, request.vllm_python)
    return read_version(name)


def _verify_libraries(request: JobRequest) -> None:
    for name, version in request.libraries.items():
        if version and get_minor_version(_read_job_version(request, name) or "") != version:
            raise StaleRequestError(f"The library {name}, planned at version {version},")


def _list_file_digests(request: JobRequest) -> list[tuple[str, str]]:
    return [
        pair
        for name, paths in request.files.items()
        for pair in zip(paths, request.file_digests[name], strict=True)
    ]


def _build_provenance(job: Job, inputs: dict[str, str | None]) -> dict[str, Any]:
    request = job.request
    names = [Path(path).name for paths in request.outputs.values() for path in paths]
    model_digests = {
        str(path.relative_to(request.point_directory)): hash_file(path)
        for path in job.inputs.get(MODEL_INPUT, [])
    }
    imported = (name for name in RECORDED_PACKAGES if name in sys.modules)
    versions = {
        name: _read_job_version(request, name) for name in {*imported, *request.libraries, "vllm"}
    }
    return {
        "format_version": FORMAT_VERSION,
        "key": request.key,
        "rule": request.rule,
        "wildcards": request.wildcards,
        "outputs": names,
        "output_digests": {name: hash_file(job.output_directory / name) for name in names},
        "settings": request.settings,
        "code": request.code,
        "libraries": sorted(request.libraries),
        "earlier_code": job.earlier_code,
        "dtype": request.dtype,
        "inputs": {**model_digests, **inputs, **dict(_list_file_digests(request))},
        "file_digests": request.file_digests,
        **job.notes,
        "packages": {
            "python": platform.python_version(),
            "conceptlab": conceptlab.__version__,
            **{name: version for name, version in sorted(versions.items()) if version},
        },
        "gpu": os.environ.get("CUDA_VISIBLE_DEVICES") or None,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
