"""Compare a source's sets with the gold file's substitutes."""

from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig


class Config(StageConfig):
    pass


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.gold import compute_quality

    quality = compute_quality(pd.read_parquet(job.get_input("sets")))
    write_json(job.get_output("quality"), job.wildcards | quality)
