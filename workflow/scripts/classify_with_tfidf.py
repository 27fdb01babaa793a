"""Classify a data set with TF-IDF, on CONEM's rows as its tokenizer truncates them."""

from typing import Self

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    identity: dict[str, str]
    labels: list[str]
    training_rows: int
    max_tokens: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, name = context.study, context.wildcards["dataset"]
        return cls(
            identity={"dataset": name, "method": "tfidf"},
            labels=study.catalog.datasets[name].labels,
            training_rows=study.conem.rows.train,
            max_tokens=study.conem.rows.max_tokens,
        )


def run(job: Job, config: Config) -> None:
    import pandas as pd
    import torch

    from conceptlab.conem.classification import get_truncated_texts
    from conceptlab.conem.tfidf import score_with_tfidf
    from conceptlab.execution.conem_outputs import read_test_rows, write_classification
    from conceptlab.execution.session import get_pinned_model, load_encoder

    rows, encoder = read_test_rows(job), load_encoder(get_pinned_model(job))
    training = pd.concat(
        pd.read_parquet(path).query("split == 'train'").head(config.training_rows)
        for path in job.inputs["training"]
    )
    training = training[training.label.isin(config.labels)]
    training_texts, texts = (
        get_truncated_texts(encoder, part, config.max_tokens) for part in (training, rows)
    )
    scores = score_with_tfidf(training_texts, list(training.label), config.labels, texts)
    write_classification(job, config.identity, rows, config.labels, torch.from_numpy(scores))
