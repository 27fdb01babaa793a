"""Score a model on a domain's test sentences and their concept sets."""

from typing import Self

from conceptlab.config.study import BASE
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, RunId, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    quantization: str
    identity: RunId
    tempered: bool
    """Also score the members at the temperature that is best on the validation sentences."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, run = context.study, context.grid.get_run(context.wildcards)
        is_baseline = run.variant != BASE and study.resolve_variant(run.variant).objective == "ntp"
        return cls(quantization=study.quantization, identity=run, tempered=is_baseline)

    def estimate_tokens(self, data: DataStatistics) -> float:
        sentences = data.test_sentences + self.tempered * (
            data.test_sentences + data.validation_sentences
        )
        return sentences * (data.sentence_tokens + data.estimate_member_tokens())


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.whole_texts import list_contents
    from conceptlab.evaluation.perplexity import score_sentences
    from conceptlab.evaluation.temperature import score_tempered_members
    from conceptlab.execution.session import ModelSession
    from conceptlab.modeling.corpus_samples import read_texts

    corpus = pd.read_parquet(job.get_input("sentences"))
    tables = [*map(pd.read_parquet, job.inputs["sets"])]
    validation_sets, test_sets = (
        {t.source.iloc[0]: read_texts(corpus[corpus.split == split], [t]) for t in tables}
        for split in ("validation", "test")
    )
    session = ModelSession(job, config.quantization)
    session.encoder.special_tokens.reject_rendered_texts(
        list_contents(corpus), f"The corpus {job.wildcards['domain']}"
    )
    scorer, texts = session.create_scorer(), read_texts(corpus[corpus.split == "test"])
    sentences, members = score_sentences(scorer, session.encoder, texts, test_sets)
    if config.tempered and len(members):
        members = members.join(
            score_tempered_members(scorer, session.encoder, validation_sets, test_sets)
        )
    for output, rows in (("sentences", sentences), ("members", members)):
        job.write_rows(output, rows.assign(domain=job.wildcards["domain"]), config.identity)
