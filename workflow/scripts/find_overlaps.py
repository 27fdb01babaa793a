"""List each domain's training sentences that another domain holds out, or nearly so."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from conceptlab.config.data import Sentences
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig, StageContext
from conceptlab.runtime.job import Job


class Config(StageConfig):
    columns: dict[str, tuple[str, str | None]]
    """Each domain's `text_column` and `id_column`."""
    sentences: Sentences
    seed: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        corpora = {domain: study.catalog.corpora[domain] for domain in study.domains}
        columns = {name: (each.text_column, each.id_column) for name, each in corpora.items()}
        return cls(columns=columns, sentences=study.sentences, seed=study.data_seed)

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, files = context.study, {}
        for domain in sorted(study.domains):
            files[f"corpus/{domain}"] = study.list_data_files(*study.catalog.corpora[domain].files)
            files |= study.list_covering_files(domain)
        return files


def run(job: Job, config: Config) -> None:
    from conceptlab.concepts.sources.file import find_covered_sentences
    from conceptlab.data.corpora import find_overlaps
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
            )
        overlaps = find_overlaps([*domains.values()], config.sentences)
    write_json(job.get_output("overlaps"), dict(zip(domains, overlaps, strict=True)))
