"""Score a model on validation sentences, by which a sweep chooses its points."""

import math
from pathlib import Path
from statistics import fmean

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, ScoringConfig


class Config(ScoringConfig):
    result_version = 2  # version 1 has no `cross_domain_loss`

    def estimate_tokens(self, data: DataStatistics) -> float:
        return 3 * data.validation_sentences * data.sentence_tokens


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.evaluation.metric_values import average_by_target
    from conceptlab.evaluation.model_under_test import ModelUnderTest
    from conceptlab.evaluation.perplexity import score_sentences
    from conceptlab.execution.session import ModelSession
    from conceptlab.metrics.concept_ranking import score_rows
    from conceptlab.modeling.corpus_samples import read_texts

    session = ModelSession(job, config.quantization)
    scorer = session.create_scorer()

    def read_validation_rows(path: Path) -> pd.DataFrame:
        return pd.read_parquet(path).query("split == 'validation'")

    def compute_loss(corpus: pd.DataFrame) -> float:
        scores, _ = score_sentences(scorer, session.encoder, read_texts(corpus), {})
        return float(-scores.log_prob.sum() / scores.tokens.sum())

    corpus = read_validation_rows(job.get_input("sentences"))
    other_losses = [compute_loss(read_validation_rows(p)) for p in job.inputs["other_sentences"]]
    row = {
        "loss": compute_loss(corpus),
        "cross_domain_loss": fmean(other_losses or [math.nan]),
        "concept_ranking": math.nan,
    }
    if paths := job.inputs["distractors"]:
        pairs = pd.concat(map(read_validation_rows, paths))
        targets = average_by_target(
            pairs, score_rows(ModelUnderTest(scorer, session.encoder), pairs)
        )
        targets = targets[targets.sentence.isin(corpus.sentence)]  # `combined` has only some
        row["concept_ranking"] = targets.groupby("source").accuracy.mean().mean()
    job.write_rows("scores", pd.DataFrame([row]), config.identity)
