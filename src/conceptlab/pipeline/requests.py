"""Freezing a plan into the requests that its jobs read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from conceptlab.config.training import Model
from conceptlab.files import read_json, write_json
from conceptlab.pipeline.environments import get_vllm_python
from conceptlab.pipeline.paths import MODEL_LOCATIONS_FILE, REPLY_CACHE_DIRECTORY
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.pipeline.request import JobRequest
from conceptlab.pipeline.resolution import has_gpus


def get_model(download_job: PlannedJob) -> Model:
    model: Model = getattr(download_job.config, "model")  # noqa: B009
    return model


def write_requests(
    planner: Planner,
    jobs: Sequence[PlannedJob],
    run_directory: Path,
    is_cluster: bool,
    uses_conda: bool,
) -> None:
    study, root = planner.study, Path(planner.paths.root)
    entries = [str(job.entry_path.relative_to(planner.store.directory)) for job in planner.jobs]
    write_json(run_directory / "entries.json", entries)
    if any(job.rule == "ask_for_synonyms" for job in planner.jobs):
        (root / REPLY_CACHE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    _record_model_locations(planner, root / MODEL_LOCATIONS_FILE)
    for job in jobs:
        config, model_job = job.config, job.model_job
        process_count = (
            study.compute.gpus_per_job if job.dtype and not config.needs_own_process() else 1
        )
        model_files = {}
        if model_job:
            digests = model_job.file_digests["model"]
            model_files = dict(zip(map(str, model_job.files["model"]), digests, strict=True))
        JobRequest(
            rule=job.rule,
            wildcards=job.definition.wildcards,
            key=job.key,
            action=job.action,
            script=str(job.script),
            settings=config.model_dump(mode="json"),
            code=job.code,
            source_files=[file[:3] for file in job.source_files.values()],
            inputs=job.definition.inputs,
            input_keys={upstream.first_output: upstream.key for upstream in job.upstream},
            outputs=job.definition.outputs,
            files={name: [*map(str, paths)] for name, paths in job.files.items()},
            file_digests=job.file_digests,
            model_name=get_model(model_job).name if model_job else None,
            model_files=model_files,
            dtype=job.dtype,
            uses_gpu=bool(job.dtype) and has_gpus(study, is_cluster),
            process_count=process_count,
            token_budget=study.compute.token_budget,
            vllm_python=str(get_vllm_python(study)) if config.needs_vllm() else None,
            is_online=config.needs_network(),
            is_isolated=config.needs_own_process(),
            study_directory=str(root),
            point_directory=job.point.paths.root,
            tracking=study.tracking.model_dump(),
            data_directory=str(study.resolve_data_path("")),
            libraries={
                name: None if uses_conda else version for name, version in job.libraries.items()
            },
        ).write(run_directory)


def _record_model_locations(planner: Planner, path: Path) -> None:
    """Moving a local model reruns nothing, so provenance may name its previous directory."""
    names = {get_model(job.model_job).name for job in planner.jobs if job.model_job}
    with suppress(FileNotFoundError, ValueError):
        names.update(read_json(path))
    if names := {name for name in names if Model(name=name).local_directory}:
        write_json(path, sorted(names))
