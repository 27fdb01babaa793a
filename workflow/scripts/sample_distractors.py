"""Pair a source's held-out substitutes with those of other targets, for `concept_ranking`."""

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig


class Config(StageConfig):
    result_version = 2  # version 1 drew random words, which a context-free model could tell apart

    pairs_per_target: int = 24


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.distractors import sample_distractors, select_ranked_sets
    from conceptlab.data.whole_texts import copy_layout

    sets = pd.read_parquet(job.get_input("sets"))
    pairs = sample_distractors(sets, config.pairs_per_target)
    copy_layout(pairs, sets).to_parquet(job.get_output("distractors"), index=False)
    target_count = len(select_ranked_sets(sets))
    unmatched_count = target_count - len(pairs) // config.pairs_per_target
    job.notes["ranked_targets"] = {
        "data": "{domain}: held-out targets of {source}".format_map(job.wildcards),
        "read": target_count,
        "dropped": {"no partner in concept ranking": unmatched_count} if unmatched_count else {},
    }
