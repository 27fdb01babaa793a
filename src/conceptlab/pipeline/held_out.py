"""The held-out texts of a study that `find_overlaps` keeps out of its corpora's training splits."""

from typing import NamedTuple

from conceptlab.config.evidence import RATING_COLUMNS, Gold
from conceptlab.config.study import Study


class EvidenceFile(NamedTuple):
    path: str
    text_columns: list[str]


def list_evidence_files(study: Study) -> dict[str, EvidenceFile]:
    """Return the gold and ratings files under `data_dir`, by their dotted key in `evidence`."""
    evidence, files = study.evidence, {}
    if evidence.gold:
        files["gold"] = EvidenceFile(evidence.gold.path, [evidence.gold.text_column])
    for key, columns in (
        ("substitute_ranking", [Gold(path="").text_column]),
        ("sentence_similarity", RATING_COLUMNS[:2]),
        ("word_similarity", RATING_COLUMNS[:2]),
    ):
        for name, path in sorted(getattr(evidence, key).items()):
            if isinstance(path, str):
                files[f"{key}.{name}"] = EvidenceFile(path, columns)
    return files


def list_metric_files(study: Study) -> dict[str, str]:
    """Return the files under `data_dir` of the listed entries of `catalog.metrics`, by name."""
    return {name: each.file for name, each in sorted(study.catalog_metrics.items()) if each.file}


def needs_overlap_search(study: Study) -> bool:
    """Return whether `study` has held-out text besides that of a single domain."""
    evidence = study.evidence
    others = (study.domains[1:], study.tasks, evidence.hub_ratings, evidence.benchmarks.tasks)
    return any(others) or bool(list_evidence_files(study) or list_metric_files(study))
