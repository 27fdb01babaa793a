"""Select a domain's training, validation and test sentences."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import Sentences
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig, StageContext, measure_sentences
from conceptlab.runtime.job import Job


class Config(StageConfig):
    text_column: str
    id_column: str | None
    sentences: Sentences
    seed: int
    excluded: list[str] = []
    """What `find_overlaps` found. As a setting, unlike an input, it changes the key only when
    another domain's text changes this domain's sentences."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, domain = context.study, context.wildcards["domain"]
        corpus = study.catalog.corpora[domain]
        overlaps = context.read_early_result(context.paths.overlaps) if study.domains[1:] else {}
        return cls(
            text_column=corpus.text_column,
            id_column=corpus.id_column,
            sentences=study.sentences,
            seed=study.data_seed,
            excluded=overlaps.get(domain, []),
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, domain = context.study, context.wildcards["domain"]
        corpus = study.list_data_files(*study.catalog.corpora[domain].files)
        return {"corpus": corpus, **study.list_covering_files(domain)}


def run(job: Job, config: Config) -> None:
    from conceptlab.concepts.sources.file import find_covered_sentences
    from conceptlab.data.corpora import select_sentences
    from conceptlab.data.documents import DocumentGroups, iter_documents
    from conceptlab.data.spool import TextSpool

    domain, paths = job.wildcards["domain"], job.files["corpus"] or job.inputs["download"]
    documents = iter_documents(paths, config.text_column, config.id_column)
    with TextSpool(job.output_directory) as spool:
        covered = find_covered_sentences(job.get_file_groups(f"covering/{domain}/"))
        groups = DocumentGroups(documents, spool, config.seed, covered)
        sentences, dropped = select_sentences(groups, config.sentences, config.excluded)
    sentences.assign(domain=domain).to_parquet(job.get_output("sentences"), index=False)
    counts = {"data": domain, "read": groups.document_count, "dropped": dropped}
    write_json(job.get_output("counts"), counts)
    job.notes["statistics"] = measure_sentences(sentences.sentence)
