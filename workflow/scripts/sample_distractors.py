"""Draw the random words that `concept_ranking` compares a source's held-out substitutes with."""

from conceptlab.pipeline.stage import StageConfig
from conceptlab.runtime.job import Job


class Config(StageConfig):
    pass


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.distractors import sample_distractors

    pairs = sample_distractors(pd.read_parquet(job.get_input("sets")))
    pairs.to_parquet(job.get_output("distractors"), index=False)
