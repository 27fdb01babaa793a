"""Fine-tune a model on a task and test it. Without `training`, test the untuned base."""

import math
from typing import Self

from conceptlab.config.data import PromptWording
from conceptlab.config.training import FineTuning
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext, TaskRunId

# The tokens that frame each row, and those of the prompt that all rows share.
ROW_FRAME_TOKENS, SHARED_PROMPT_TOKENS = 12, 60


class Config(StageConfig):
    runs_model = True

    quantization: str
    identity: TaskRunId
    wording: PromptWording
    training: FineTuning | None = None

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, task = context.study, context.wildcards["task"]
        entry, limit = study.catalog.tasks[task], study.task_rows.max_column_tokens
        return cls(
            quantization=study.quantization,
            identity=TaskRunId(task=task, **context.grid.get_run(context.wildcards).model_dump()),
            wording=PromptWording(
                instruction=entry.instruction,
                columns=entry.columns,
                labels=entry.labels,
                max_column_tokens=limit,
                prompt_format=entry.prompt_format,
            ),
            training=study.fine_tuning if context.rule == "fine_tune" else None,
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        row_tokens = data.estimate_row_tokens(self.wording.max_column_tokens) + ROW_FRAME_TOKENS
        tokens = data.test_rows * row_tokens
        if training := self.training:
            tokens += 2 * training.steps * (SHARED_PROMPT_TOKENS + training.batch_size * row_tokens)
            tokens += (
                (math.ceil(training.steps / training.validate_every) + 1)
                * data.validation_rows
                * row_tokens
            )
        return tokens


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.downstream.classification import classify
    from conceptlab.downstream.fine_tuning import fine_tune
    from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
    from conceptlab.execution.session import ModelSession
    from conceptlab.statistics.classification import summarize_predictions

    session, rows = ModelSession(job, config.quantization), pd.read_parquet(job.get_input("rows"))
    prompt_encoder = PromptEncoder(session.encoder, PromptTemplate(**config.wording.model_dump()))
    adapter, seed = None, config.identity.seed
    if config.training:
        adapter = session.base.layout.create_adapter(config.training.lora, seed)
        curve = fine_tune(
            session.create_scorer(trainable=adapter),
            prompt_encoder,
            rows,
            config=config.training,
            seed=seed,
            checkpoint_directory=job.checkpoint_directory,
            tracker=session.create_tracker(),
        )
        session.save(adapter)
        job.write_rows("curve", pd.DataFrame(curve), config.identity)
    scorer = session.create_scorer(trained=adapter)

    def predict_split(split: str) -> pd.DataFrame:
        part = rows[rows.split == split].reset_index(drop=True)
        answers = classify(scorer, prompt_encoder, [*map(list, part.texts)])
        return pd.concat([part.drop(columns="split"), answers], axis=1)

    predictions = predict_split("test")
    job.write_rows("predictions", predictions.assign(tuned=bool(adapter)), config.identity)
    names = {
        **config.identity.model_dump(),
        "tuned": bool(adapter),
        "labels": prompt_encoder.labels,
    }
    metrics = names | summarize_predictions(predictions)
    if config.training:  # a sweep chooses the baseline's point by it
        validation = summarize_predictions(predict_split("validation"))
        metrics["validation_accuracy"] = validation["accuracy"]
    write_json(job.get_output("metrics"), metrics)
