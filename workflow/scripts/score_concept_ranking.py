"""Rank a domain's test substitutes against those of other targets."""

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, ScoringConfig


class Config(ScoringConfig):
    def estimate_tokens(self, data: DataStatistics) -> float:
        return data.test_sentences * data.sentence_tokens


def run(job: Job, config: Config) -> None:
    import pandas as pd
    from conceptlab.evaluation.concept_ranking import rank_concepts

    from conceptlab.execution.session import ModelSession

    pairs = pd.concat(map(pd.read_parquet, job.inputs["distractors"]))
    session = ModelSession(job, config.quantization)
    targets = rank_concepts(session.create_scorer(), session.encoder, pairs[pairs.split == "test"])
    job.write_rows("targets", targets, config.identity)
