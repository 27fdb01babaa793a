"""Take equal fractions of the domains' sentences."""

from typing import Self

from conceptlab.config.data import Sentences
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext, measure_sentences


class Config(StageConfig):
    sentences: Sentences

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls(sentences=context.study.sentences)


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.corpora import combine_domains
    from conceptlab.data.whole_texts import list_contents

    combined = combine_domains([*map(pd.read_parquet, job.inputs["sentences"])], config.sentences)
    combined.to_parquet(job.get_output("sentences"), index=False)
    job.notes["statistics"] = measure_sentences(list_contents(combined))
