"""Score a model on a task of lm-evaluation-harness."""

from pathlib import Path
from typing import Self

from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.files import read_json
from conceptlab.pipeline.stage import DataStatistics, ScoringConfig, StageContext

ASSUMED_DOCUMENTS, ASSUMED_DOCUMENT_TOKENS = 5000, 150


class Config(ScoringConfig):
    limit: int | None = None
    num_fewshot: int | None = None

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        options = context.study.evidence.benchmarks.model_dump(include={"limit", "num_fewshot"})
        return super().from_context(context).model_copy(update=options)

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return context.study.list_benchmark_files()

    def estimate_tokens(self, data: DataStatistics) -> float:
        return (self.limit or ASSUMED_DOCUMENTS) * ASSUMED_DOCUMENT_TOKENS


def run(job: Job, config: Config) -> None:
    from conceptlab.execution.session import ModelSession
    from conceptlab.integrations import harness

    name = job.wildcards["benchmark"]
    manager = harness.create_task_manager(name, job.files["definitions"])
    if harness.load_task_digest(name, manager) != read_json(job.get_input("manifest"))["documents"]:
        raise InputError(f"The data of {name} has changed. Use `--forcerun prepare_benchmark`.")
    session = ModelSession(job, config.quantization)
    model = harness.ScorerLM(session.create_scorer(), session.encoder)
    tables = harness.evaluate_task(
        model, name, manager, limit=config.limit, num_fewshot=config.num_fewshot
    )
    for output, rows in zip(("metrics", "documents"), tables, strict=True):
        job.write_rows(output, rows.assign(benchmark=name), config.identity)
