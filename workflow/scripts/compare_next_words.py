"""List the most probable next tokens of the base and of each variant."""

from pathlib import Path
from typing import Any, Self

from conceptlab.execution.job import Job
from conceptlab.pipeline.grid import BASE_RUN
from conceptlab.pipeline.stage import RunId, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    quantization: str
    prompts: list[str]
    identities: list[RunId]

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, runs = context.study, [BASE_RUN, *context.grid.list_next_word_runs()]
        return cls(
            quantization=study.quantization, prompts=study.next_word_prompts, identities=runs
        )


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.evaluation.next_words import predict_next_words
    from conceptlab.execution.session import ModelSession, list_adapter_directories

    def predict(parents: list[Path]) -> list[dict[str, Any]]:
        session = ModelSession(job, config.quantization, parents)
        scorer = session.create_scorer()
        return [
            {"prompt": prompt, "rank": rank, "token": token, "probability": probability}
            for prompt in config.prompts
            for rank, (token, probability) in enumerate(
                predict_next_words(scorer, session.encoder, prompt), 1
            )
        ]

    stacks = [[], *([directory] for directory in list_adapter_directories(job))]
    pairs = zip(config.identities, stacks, strict=True)
    rows = [identity.model_dump() | row for identity, stack in pairs for row in predict(stack)]
    pd.DataFrame(rows).to_parquet(job.get_output("next_words"), index=False)
