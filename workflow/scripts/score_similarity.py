"""Correlate a model's word similarities with people's ratings."""

from pathlib import Path

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import ScoringConfig, StageContext


class Config(ScoringConfig):
    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        ratings = context.study.evidence.word_similarity
        return {name: [context.study.resolve_data_path(path)] for name, path in ratings.items()}


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.ratings import read_ratings
    from conceptlab.evaluation.similarity import compute_correlation
    from conceptlab.execution.session import ModelSession

    files = {name: read_ratings(path) for name, (path,) in sorted(job.files.items())}
    session = ModelSession(job, config.quantization)
    scorer = session.create_scorer()
    rows = [
        {"ratings": name, "rho": compute_correlation(scorer, session.encoder, ratings)}
        for name, ratings in files.items()
    ]
    job.write_rows("correlations", pd.DataFrame(rows), config.identity)
