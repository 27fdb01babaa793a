"""Score a model on rated substitutes or on rated sentence pairs."""

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, ScoringConfig

ASSUMED_TOKENS = 40_000  # about those of SWORDS dev, or of STS-B dev


class Config(ScoringConfig):
    def estimate_tokens(self, data: DataStatistics) -> float:
        return ASSUMED_TOKENS


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.evaluation.similarity import compare_sentences
    from conceptlab.evaluation.substitute_ranking import rank_substitutes
    from conceptlab.execution.session import ModelSession

    session, rows = ModelSession(job, config.quantization), pd.read_parquet(job.get_input("rows"))
    score = rank_substitutes if "candidates" in rows else compare_sentences
    job.write_rows("scores", score(session.create_scorer(), session.encoder, rows), config.identity)
