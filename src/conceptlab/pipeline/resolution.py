"""The parts of a key that depend on the machine or on a server, not on the config alone."""

import sys
from pathlib import Path

from conceptlab.concepts.served_model import get_registry_directory, pin_served_model
from conceptlab.config.concepts import LlmSource
from conceptlab.config.study import Study
from conceptlab.devices.gpus import list_visible_gpus, supports_bfloat16
from conceptlab.errors import InputError
from conceptlab.pipeline.paths import REPLY_CACHE_DIRECTORY
from conceptlab.pipeline.planner import PlannedJob
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.provenance import PROVENANCE_SUFFIX, read_result


def has_gpus(study: Study, is_cluster: bool) -> bool:
    return study.compute.gpu and (is_cluster or bool(list_visible_gpus()))


def select_dtype(study: Study, study_directory: Path, is_cluster: bool) -> str:
    """Return the compute dtype of the study's model jobs.

    Without a GPU, as on a login node, a study keeps the dtype of its existing results.
    """
    if study.compute.dtype != "auto":
        return study.compute.dtype
    if has_gpus(study, is_cluster):
        return "bfloat16" if is_cluster or supports_bfloat16() else "float32"
    if study.compute.gpu:
        digests = ArtifactStore(study_directory.parent).digests
        prefix = "sweep/*/" if study.sweep else ""
        for name in ("perplexity", "untuned", "conem/runs", "adapters", "fine_tuned"):
            for path in study_directory.glob(f"{prefix}{name}/**/*{PROVENANCE_SUFFIX}"):
                if view := read_result(path, digests):
                    return view.provenance.dtype or "float32"
    return "float32"


def pin_served_models(study: Study, results_directory: Path, probe: bool) -> Study:
    """Give each served model a revision. With `probe`, ask the servers that the study uses."""
    registry, sources = get_registry_directory(results_directory), dict(study.catalog.sources)
    used = {*map(study.resolve_origin, [*study.scored_sources, *study.judged_sources])}
    for name, source in sources.items():
        if isinstance(source, LlmSource) and source.backend == "openai":
            try:
                sources[name] = pin_served_model(source, registry, probe and name in used, 0)
            except InputError as error:  # it may be reachable from compute nodes only
                print(f"Assuming that {name} serves the same model: {error}", file=sys.stderr)
                sources[name] = pin_served_model(source, registry, probe=False)
    return study.model_copy(
        update={"catalog": study.catalog.model_copy(update={"sources": sources})}
    )


def is_reply_cache_deleted(job: PlannedJob, study_directory: Path) -> bool:
    """Deleting a study's reply cache makes its jobs ask their server again."""
    return (
        job.rule == "ask_for_synonyms"
        and job.config.needs_network()
        and Path(job.first_output).exists()
        and not (study_directory / REPLY_CACHE_DIRECTORY).exists()
    )
