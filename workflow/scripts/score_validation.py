"""Score a model on its own domain's validation sentences, by which a sweep chooses its points."""

from conceptlab.pipeline.stage import DataStatistics, ScoringConfig
from conceptlab.runtime.job import Job


class Config(ScoringConfig):
    def estimate_tokens(self, data: DataStatistics) -> float:
        return 2 * data.validation_sentences * data.sentence_tokens


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.evaluation.concept_ranking import rank_concepts
    from conceptlab.evaluation.perplexity import score_sentences
    from conceptlab.runtime.session import ModelSession

    corpus = pd.read_parquet(job.get_input("sentences")).query("split == 'validation'")
    session = ModelSession(job, config.quantization)
    scorer = session.create_scorer()
    scores, _ = score_sentences(scorer, session.encoder, [*corpus.sentence], {})
    row = {"loss": -scores.log_prob.sum() / scores.tokens.sum(), "concept_ranking": float("nan")}
    if paths := job.inputs["distractors"]:
        pairs = pd.concat(map(pd.read_parquet, paths)).query("split == 'validation'")
        targets = rank_concepts(scorer, session.encoder, pairs)
        row["concept_ranking"] = targets.merge(corpus[["domain", "sentence"]]).accuracy.mean()
    job.write_rows("scores", pd.DataFrame([row]), config.identity)
