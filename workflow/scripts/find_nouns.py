"""Tag a domain's sentences, and list the words that get concept sets."""

from pathlib import Path
from typing import Self

from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.languages.registry import ENGLISH
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    parts_of_speech: list[str]
    language: str = ENGLISH
    adds_file_targets: bool = False
    """Every offset of the files of sets is a target, whatever the tagger finds."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        return cls(
            parts_of_speech=sorted(study.sets.parts_of_speech),
            language=study.language,
            adds_file_targets=any(source.filter is False for source in study.covering_files),
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, domain = context.study, context.wildcards["domain"]
        return study.list_covering_files(domain) | study.list_thesaurus_files(domain)


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.own_targets import merge_targets
    from conceptlab.concepts.set_files import find_covered_spans
    from conceptlab.concepts.targets import find_targets
    from conceptlab.concepts.thesaurus import Thesaurus
    from conceptlab.data.whole_texts import copy_layout, count_texts
    from conceptlab.languages.column import assign_language

    sentences = pd.read_parquet(job.get_input("sentences"))
    nouns = find_targets(
        sentences.sentence, config.parts_of_speech, job.thread_count, language=config.language
    )
    if job.files:
        covering = job.get_file_groups("covering/")
        covered = find_covered_spans(covering) if covering else None
        thesauri = [*map(Thesaurus, job.get_file_groups("thesaurus/"))]
        nouns = merge_targets(
            nouns, [*sentences.sentence], thesauri, covered, config.adds_file_targets
        )
    if nouns.empty:
        raise InputError(f"No sentence has a usable target under `language: {config.language}`.")
    table = assign_language(nouns, config.language).merge(
        sentences.drop(columns="messages", errors="ignore"), on="sentence"
    )
    table = copy_layout(table, sentences)
    table.attrs = nouns.attrs
    table.to_parquet(job.get_output("nouns"), index=False)
    job.notes["statistics"] = {"targets_per_sentence": len(nouns) / count_texts(sentences)}
