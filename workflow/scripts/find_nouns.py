"""Tag a domain's sentences, and list the words that get concept sets."""

from pathlib import Path
from typing import Self

from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    parts_of_speech: list[str]

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls(parts_of_speech=sorted(context.study.sets.parts_of_speech))

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return context.study.list_covering_files(context.wildcards["domain"])


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.set_files import find_covered_spans
    from conceptlab.concepts.targets import find_targets

    sentences = pd.read_parquet(job.get_input("sentences"))
    nouns = find_targets(sentences.sentence, config.parts_of_speech, job.thread_count)
    if job.files:
        spans = pd.MultiIndex.from_frame(nouns[["sentence", "start", "end"]])
        nouns = nouns[spans.isin(find_covered_spans([*job.files.values()]))]
    if nouns.empty:
        raise InputError("No sentence has a usable target. The tagger supports English only.")
    nouns.merge(sentences, on="sentence").to_parquet(job.get_output("nouns"), index=False)
    job.notes["statistics"] = {"targets_per_sentence": len(nouns) / len(sentences)}
