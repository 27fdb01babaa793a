"""Score WordNet's candidates in context with a small model."""

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, StageConfig

TOKENS_PER_TARGET = 150  # about 15 candidates in three prompts


class Config(StageConfig):
    runs_model = True

    def estimate_tokens(self, data: DataStatistics) -> float:
        return TOKENS_PER_TARGET * data.count_targets()


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.ranking import rank_candidates
    from conceptlab.execution.session import ModelSession

    session, nouns = ModelSession(job), pd.read_parquet(job.get_input("nouns"))
    ranking = rank_candidates(session.create_scorer(), session.encoder, nouns)
    ranking.to_parquet(job.get_output("ranking"), index=False)
