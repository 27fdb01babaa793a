"""Classify a data set with the CONEM run that is best on validation rows."""

from typing import Self

from conceptlab.config.conem import DatasetPrompts
from conceptlab.execution.job import Job
from conceptlab.files import read_json
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    identity: dict[str, str]
    dataset: DatasetPrompts
    max_tokens: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, wildcards = context.study, context.wildcards
        return cls(
            identity={
                "dataset": wildcards["dataset"],
                "method": f"{wildcards['scope']}_{wildcards['choice']}",
            },
            dataset=study.get_dataset_prompts(wildcards["dataset"]),
            max_tokens=study.conem.rows.max_tokens,
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        return len(self.dataset.labels) * data.test_rows * data.estimate_row_tokens(self.max_tokens)


def run(job: Job, config: Config) -> None:
    from conceptlab.conem.classification import get_truncated_texts, score_with_concepts
    from conceptlab.conem.embeddings import ConceptTable, LabelPrompts
    from conceptlab.execution.conem_outputs import read_test_rows, write_classification
    from conceptlab.execution.session import ModelSession

    runs = zip(map(read_json, job.inputs["summary"]), job.inputs["embeddings"], strict=True)
    best, embeddings = max(runs, key=lambda run: run[0]["validation_macro_f1"])
    session, rows = ModelSession(job), read_test_rows(job)
    table = ConceptTable.load(embeddings, best["composition"]).to(session.base.model.device)
    prompts = LabelPrompts.from_entry(config.dataset.model_dump())
    texts = get_truncated_texts(session.encoder, rows, config.max_tokens)
    scores = score_with_concepts(
        session.create_scorer(extra_inputs=table), session.encoder, table, prompts, texts
    )
    write_classification(job, config.identity, rows, prompts.labels, scores, recipe=best["recipe"])
