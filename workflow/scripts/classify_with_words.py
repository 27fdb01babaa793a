"""Classify a data set zero-shot, by label names or by Gen-Z's descriptions."""

from typing import Any, Self

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    identity: dict[str, str]
    labels: list[str]
    max_tokens: int
    descriptions: list[str] = []
    kind: str = ""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        conem, name, method = (
            context.study.conem,
            context.wildcards["dataset"],
            context.wildcards["baseline"],
        )
        entry = context.study.catalog.datasets[name]
        gen_z: dict[str, Any] = {"descriptions": conem.descriptions, "kind": entry.kind}
        return cls(
            identity={"dataset": name, "method": method},
            labels=entry.labels,
            max_tokens=conem.rows.max_tokens,
            **(gen_z if method == "gen_z" else {}),
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        copies = len(self.labels) * max(1, len(self.descriptions))
        return copies * data.test_rows * data.estimate_row_tokens(self.max_tokens)


def run(job: Job, config: Config) -> None:
    from conceptlab.conem.classification import (
        get_truncated_texts,
        score_with_descriptions,
        score_with_gen_z,
    )
    from conceptlab.execution.conem_outputs import read_test_rows, write_classification
    from conceptlab.execution.session import ModelSession

    session, rows, labels = ModelSession(job), read_test_rows(job), config.labels
    scorer, encoder = session.create_scorer(), session.encoder
    texts = get_truncated_texts(encoder, rows, config.max_tokens)
    if config.identity["method"] == "gen_z":
        scores = score_with_gen_z(scorer, encoder, config.descriptions, config.kind, labels, texts)
    else:
        scores = score_with_descriptions(scorer, encoder, [[label] for label in labels], texts)
    write_classification(job, config.identity, rows, labels, scores)
