"""List each domain's training sentences that overlap a held-out text of the study."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from conceptlab.config.data import MAX_TEXT_WORDS, Sentences, Unit
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.languages.registry import ENGLISH
from conceptlab.pipeline.held_out import list_evidence_files, list_metric_files
from conceptlab.pipeline.stage import StageConfig, StageContext

DEFAULT_UNIT: tuple[Unit, int] = ("sentence", MAX_TEXT_WORDS)


class Config(StageConfig):
    result_version = 2

    columns: dict[str, tuple[str, str | None]]
    """Each domain's `text_column` and `id_column`."""
    sentences: Sentences
    seed: int
    language: str = ENGLISH
    units: dict[str, tuple[Unit, int]] = {}
    """Each domain's `unit` and `max_words`, where they are not the defaults."""
    evidence_columns: dict[str, list[str]] = {}
    """The text columns of each gold or ratings file."""
    hub_columns: dict[str, list[str]] = {}
    """The text columns of each ratings data set from the hub."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        corpora = {domain: study.catalog.corpora[domain] for domain in study.domains}
        columns = {name: (each.text_column, each.id_column) for name, each in corpora.items()}
        units = {name: (each.unit, each.max_words) for name, each in corpora.items()}
        return cls(
            columns=columns,
            sentences=study.sentences,
            seed=study.data_seed,
            language=study.language,
            units={name: each for name, each in units.items() if each != DEFAULT_UNIT},
            evidence_columns={k: f.text_columns for k, f in list_evidence_files(study).items()},
            hub_columns={k: each.columns[:2] for k, each in study.evidence.hub_ratings.items()},
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, files = context.study, {}
        for domain in sorted(study.domains):
            files[f"corpus/{domain}"] = study.list_data_files(*study.catalog.corpora[domain].files)
            files |= study.list_covering_files(domain)
        for key, file in list_evidence_files(study).items():
            files[f"evidence/{key}"] = [study.resolve_data_path(file.path)]
        for name, path in list_metric_files(study).items():
            files[f"metric/{name}"] = [study.resolve_data_path(path)]
        return files


def _iter_task_texts(job: Job) -> Iterator[str]:
    import pandas as pd

    from conceptlab.data.tasks import iter_row_texts
    from conceptlab.data.text import split_paragraphs

    for path in job.inputs.get("tasks", []):
        for text in iter_row_texts(pd.read_parquet(path, filters=[("split", "!=", "train")])):
            yield from {text, *split_paragraphs(text)}  # a corpus also loses Markdown's markers


def _iter_evidence_texts(job: Job, config: Config) -> Iterator[str]:
    from conceptlab.data.documents import iter_paragraphs

    for key, columns in config.evidence_columns.items():
        yield from iter_paragraphs(job.files[f"evidence/{key}"][0], columns)
    for path in job.inputs.get("ratings", []):
        yield from iter_paragraphs(path, config.hub_columns[path.parent.name])


def _iter_metric_texts(job: Job) -> Iterator[str]:
    from conceptlab.data.metric_rows import iter_metric_texts

    for (path,) in job.get_file_groups("metric/"):
        yield from iter_metric_texts(path)


def _iter_benchmark_texts(job: Job) -> Iterator[str]:
    from conceptlab.data.documents import iter_paragraphs

    for path in job.inputs.get("benchmarks", []):
        yield from iter_paragraphs(path, ["text"])


def run(job: Job, config: Config) -> None:
    from conceptlab.concepts.set_files import find_covered_sentences
    from conceptlab.data.corpora import OTHER_DOMAIN, find_overlaps
    from conceptlab.data.documents import DocumentGroups, iter_documents
    from conceptlab.data.spool import TextSpool

    domains, downloads = {}, {path.parent.name: [path] for path in job.inputs["downloads"]}
    with ExitStack() as stack:
        for domain, columns in sorted(config.columns.items()):
            domains[domain] = DocumentGroups(
                iter_documents(job.files[f"corpus/{domain}"] or downloads[domain], *columns),
                stack.enter_context(TextSpool(job.output_directory)),
                config.seed,
                find_covered_sentences(job.get_file_groups(f"covering/{domain}/")),
                config.language,
                *config.units.get(domain, DEFAULT_UNIT),
            )
        readers = {
            "held out in a task": lambda: _iter_task_texts(job),
            "in a gold or ratings file": lambda: _iter_evidence_texts(job, config),
            "in a benchmark": lambda: _iter_benchmark_texts(job),
        }
        if job.get_file_groups("metric/"):
            readers["in a metric's file"] = lambda: _iter_metric_texts(job)
        exclusions = find_overlaps([*domains.values()], config.sentences, readers)
    overlaps: dict[str, object] = {}
    for domain, excluded in zip(domains, exclusions, strict=True):
        overlaps[domain] = excluded.pop(OTHER_DOMAIN, [])
        overlaps[f"{domain}/by_cause"] = excluded
    write_json(job.get_output("overlaps"), overlaps)
