"""Keeping finished results across a change of code."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.runtime.job import merge_earlier_code
from conceptlab.store.artifacts import write_view
from conceptlab.store.provenance import FORMAT_VERSION, Result


def find_acceptable_results(
    planner: Planner, jobs: Sequence[PlannedJob]
) -> dict[PlannedJob, Result]:
    """Return, for each job to be run, a result that differs from its plan in code alone.

    The study's own view comes first, then the newest entry.
    """
    store = planner.store
    results: dict[PlannedJob, Result] = {}
    pending = [job for job in jobs if not job.result and not job.config.is_summary]
    views = {
        str(view.directory / view.provenance["outputs"][0]): view
        for view in (store.list_views(Path(planner.paths.root)) if pending else [])
    }
    for job in pending:
        paths = store.list_entry_paths(job.rule, job.definition.wildcards)
        entries = sorted(filter(None, map(store.read_entry, paths)), key=_get_finish_time)
        for result in filter(None, [views.get(job.first_output), *reversed(entries)]):
            if (
                _has_settings(job, result)
                and _has_files(job, result)
                and planner.has_inputs(
                    job, result, lambda other: other.result or results.get(other)
                )
                and result.is_intact(store.digests)
            ):
                results[job] = result
                break
    return results


def accept_results(planner: Planner, results: dict[PlannedJob, Result]) -> None:
    """Store each result under its job's planned key, and make its view current."""
    store = planner.store
    records: dict[PlannedJob, dict[str, Any]] = {}
    store.import_views(Path(planner.paths.root))
    for job, result in results.items():
        old = result.provenance
        own = [] if old["code"] == job.code else [describe_code(result)]
        upstream = [records.get(u) or {"earlier_code": u.earlier_code} for u in job.upstream]
        records[job] = old | {
            "format_version": FORMAT_VERSION,
            "key": job.key,
            "file_digests": job.file_digests,
            "earlier_code": merge_earlier_code([{"earlier_code": own}, *upstream]),
            "accepted": {"code": job.code, "time": datetime.now(UTC).isoformat(timespec="seconds")},
        }
        write_view(store.add_copy(result, records[job]), Path(job.first_output).parent)


def describe_code(result: Result) -> str:
    provenance = result.provenance
    version = provenance["packages"]["conceptlab"]
    return f"{provenance['rule']}: conceptlab {version}, code {provenance['code'][:12]}"


def _get_finish_time(result: Result) -> str:
    return str(result.provenance["finished"])


def _has_settings(job: PlannedJob, result: Result) -> bool:
    provenance, has_files = result.provenance, any(job.files.values())
    try:
        config = type(job.config).model_validate(provenance["settings"])
    except ValidationError:
        return False
    # Format 1 cannot tell a job that only read the tokenizer from one that ran the model.
    has_dtype = not job.dtype or provenance["dtype"] in (job.dtype, None)
    return (
        has_dtype
        and provenance.get("result_version", 1) == job.config.result_version
        and provenance["wildcards"] == job.definition.wildcards
        and provenance["outputs"] == [Path(path).name for path in job.definition.output_paths]
        and config.get_key_settings(has_files) == job.config.get_key_settings(has_files)
    )


def _has_files(job: PlannedJob, result: Result) -> bool:
    """Compare the user's files, and check that the result had no further upstream input."""
    provenance = result.provenance
    planned = {
        str(path): digest
        for name, paths in job.files.items()
        for path, digest in zip(paths, job.file_digests[name], strict=True)
    }
    # The upstream artifacts come first.
    recorded = list(provenance["inputs"].values())[len(job.producers) :]
    if provenance.get("file_digests", job.file_digests) != job.file_digests:
        return False
    if "model" in job.files:  # format 1 also counted unrelated files beside a model
        return set(planned.values()) <= set(recorded)
    return recorded == list(planned.values())
