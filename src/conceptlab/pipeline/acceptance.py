"""Keeping finished results across a change of code or libraries."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from conceptlab.files import get_file_format, hash_json
from conceptlab.pipeline.planner import PlannedJob, Planner, compute_key
from conceptlab.store.accepted import write_accepted_keys
from conceptlab.store.artifacts import write_view
from conceptlab.store.libraries import get_minor_version
from conceptlab.store.provenance import FORMAT_VERSION, Provenance, Result, merge_earlier_code


def find_acceptable_results(
    planner: Planner, jobs: Sequence[PlannedJob]
) -> dict[PlannedJob, Result]:
    """Return, for each job to be run, a result that differs from its plan in code or libraries.

    The study's own view comes first, then the newest entry.
    """
    store = planner.store
    results: dict[PlannedJob, Result] = {}
    pending = [job for job in jobs if not job.result and not job.config.is_summary]
    views = {
        str(view.first_output): view
        for view in (store.list_views(Path(planner.paths.root)) if pending else [])
    }
    for job in pending:
        paths = store.list_entry_paths(job.rule, job.definition.wildcards)
        entries = sorted(filter(None, map(store.read_entry, paths)), key=_get_finish_time)
        for result in filter(None, [views.get(job.first_output), *reversed(entries)]):
            if (
                _has_settings(job, result)
                and _has_files(job, result)
                and (job.point.name or result.provenance.diverged is None)
                and planner.has_inputs(
                    job, result, lambda other: other.result or results.get(other)
                )
                and result.is_intact(store.digests)
            ):
                results[job] = result
                break
    return results


def accept_results(planner: Planner, results: dict[PlannedJob, Result]) -> None:
    """Make each result its job's current view, under a key that only this study plans.

    Later keys derive from that key, so nothing that is computed from it serves another study.
    """
    store, study_directory = planner.store, Path(planner.paths.root)
    store.import_views(study_directory)
    for job, result in results.items():  # each after those that it depends on
        old = result.provenance
        is_equivalent = old.code == job.code and not _list_changed_libraries(job, result)
        own = [] if is_equivalent else [describe_code(job, result)]
        upstream = [each.result.provenance.earlier_code for each in job.upstream if each.result]
        job.planned_key = compute_key(job)
        job.key = hash_json([job.planned_key, own, result.output_digests])
        record = old.to_record() | {
            "format_version": FORMAT_VERSION,
            "key": job.key,
            "file_digests": job.file_digests,
            "libraries": sorted(job.libraries),
            "earlier_code": merge_earlier_code([own, *upstream]),
            "accepted": {"code": job.code, "time": datetime.now(UTC).isoformat(timespec="seconds")},
        }
        job.result = store.add_copy(result, Provenance.model_validate(record))
        planner.accepted_keys[job.planned_key] = job.key
    write_accepted_keys(study_directory, planner.accepted_keys)
    for job in results:
        assert job.result
        write_view(job.result, Path(job.first_output).parent)


def revoke_acceptance(planner: Planner, jobs: Iterable[PlannedJob]) -> None:
    """Let the results that `jobs` are about to compute replace the accepted ones for good."""
    if revoked := {job.planned_key for job in jobs if not job.result} & {*planner.accepted_keys}:
        kept = {key: value for key, value in planner.accepted_keys.items() if key not in revoked}
        write_accepted_keys(Path(planner.paths.root), kept)


def report_acceptable_results(planner: Planner, jobs: Sequence[PlannedJob]) -> None:
    results = find_acceptable_results(planner, [job for job in jobs if job.action == "run"])
    if count := sum(result.key != job.key for job, result in results.items()):
        print(
            f"{count} finished job(s) run again because of new code or libraries. They are in the "
            "store: to keep them instead, stop this run and use `conceptlab accept`.",
            file=sys.stderr,
        )


def describe_code(job: PlannedJob, result: Result) -> str:
    """Name the code that made `result`, and its libraries that differ from those of `job`."""
    provenance = result.provenance
    code = f"conceptlab {provenance.packages['conceptlab']}, code {provenance.code[:12]}"
    return ", ".join([f"{provenance.rule}: {code}", *_list_changed_libraries(job, result)])


def _list_changed_libraries(job: PlannedJob, result: Result) -> list[str]:
    versions = result.provenance.packages
    return [
        f"{name} {versions[name]}"
        for name, planned in job.libraries.items()
        if name in versions and get_minor_version(versions[name]) != planned
    ]


def _get_finish_time(result: Result) -> str:
    return result.provenance.finished


def _has_settings(job: PlannedJob, result: Result) -> bool:
    provenance, has_files = result.provenance, any(job.files.values())
    try:
        config = type(job.config).model_validate(provenance.settings)
    except ValidationError:
        return False
    # Format 1 cannot tell a job that only read the tokenizer from one that ran the model.
    has_dtype = not job.dtype or provenance.dtype in (job.dtype, None)
    return (
        has_dtype
        and provenance.result_version == job.config.result_version
        and provenance.wildcards == job.definition.wildcards
        and provenance.outputs == [Path(path).name for path in job.definition.output_paths]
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
    recorded = _describe_files([*provenance.inputs.items()][len(job.producers) :])
    if provenance.file_digests not in (None, job.file_digests):
        return False
    if "model" in job.files:  # format 1 also counted unrelated files beside a model
        return set(_describe_files(planned.items())) <= set(recorded)
    return recorded == _describe_files(planned.items())


def _describe_files(digests: Iterable[tuple[str, str | None]]) -> list[tuple[str, str | None]]:
    return [(get_file_format(Path(path)), digest) for path, digest in digests]
