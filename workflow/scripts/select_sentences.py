"""Select a domain's training, validation and test sentences."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import MAX_TEXT_WORDS, Sentences, Unit
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.languages.registry import ENGLISH
from conceptlab.pipeline.held_out import needs_overlap_search
from conceptlab.pipeline.stage import StageConfig, StageContext, measure_sentences


class Config(StageConfig):
    text_column: str
    id_column: str | None
    sentences: Sentences
    seed: int
    language: str = ENGLISH
    unit: Unit = "sentence"
    max_words: int = MAX_TEXT_WORDS
    excluded: list[str] = []
    """What `find_overlaps` found in other domains. As a setting, unlike an input, it changes the
    key only when held-out text changes this domain's sentences."""
    excluded_by_cause: dict[str, list[str]] = {}
    """The same for tasks, gold and ratings files, and benchmarks."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, domain = context.study, context.wildcards["domain"]
        corpus = study.catalog.corpora[domain]
        is_searched = needs_overlap_search(study)
        overlaps = context.read_early_result(context.paths.overlaps) if is_searched else {}
        return cls(
            text_column=corpus.text_column,
            id_column=corpus.id_column,
            sentences=study.sentences,
            seed=study.data_seed,
            language=study.language,
            unit=corpus.unit,
            max_words=corpus.max_words,
            excluded=overlaps.get(domain, []),
            excluded_by_cause=overlaps.get(f"{domain}/by_cause", {}),
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, domain = context.study, context.wildcards["domain"]
        corpus = study.list_data_files(*study.catalog.corpora[domain].files)
        return {"corpus": corpus, **study.list_covering_files(domain)}


def run(job: Job, config: Config) -> None:
    from conceptlab.concepts.set_files import find_covered_sentences
    from conceptlab.data.corpora import OTHER_DOMAIN, select_sentences
    from conceptlab.data.documents import DocumentGroups, iter_documents
    from conceptlab.data.spool import TextSpool
    from conceptlab.data.whole_texts import list_contents

    domain, paths = job.wildcards["domain"], job.files["corpus"] or job.inputs["download"]
    documents = iter_documents(paths, config.text_column, config.id_column)
    with TextSpool(job.output_directory) as spool:
        covered = find_covered_sentences(job.get_file_groups(f"covering/{domain}/"))
        groups = DocumentGroups(
            documents, spool, config.seed, covered, config.language, config.unit, config.max_words
        )
        excluded = {OTHER_DOMAIN: config.excluded, **config.excluded_by_cause}
        sentences, dropped = select_sentences(groups, config.sentences, excluded)
    sentences.assign(domain=domain).to_parquet(job.get_output("sentences"), index=False)
    counts = {"data": domain, "read": groups.document_count, "dropped": dropped}
    write_json(job.get_output("counts"), counts)
    job.notes["statistics"] = measure_sentences(list_contents(sentences))
