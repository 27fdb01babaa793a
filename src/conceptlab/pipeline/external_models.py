"""The preflight check of the directories that external variants name."""

from collections.abc import Iterable, Iterator

from conceptlab.errors import InputError
from conceptlab.modeling.external_validation import check_external_directory
from conceptlab.pipeline.costs import find_cached_snapshot
from conceptlab.pipeline.paths import IMPORT_RULES
from conceptlab.pipeline.planner import PlannedJob


def check_external_models(jobs: Iterable[PlannedJob]) -> Iterator[str]:
    """Yield an error for each directory of `jobs` that is missing or does not fit the base."""
    for job in (job for job in jobs if job.rule in IMPORT_RULES):
        study, wildcards = job.point.study, job.definition.wildcards
        variant = study.catalog.variants[wildcards["variant"]]
        assert variant.external_kind
        directory = variant.resolve_directory(wildcards["domain"], int(wildcards["seed"]))
        base = study.model
        base_directory = base.local_directory or find_cached_snapshot(base.name, base.revision)
        try:
            check_external_directory(directory, variant.external_kind, base_directory)
        except InputError as error:
            yield f"catalog.variants.{wildcards['variant']}.{variant.external_kind}: {error}"
