"""Generate a chat model's synonyms for each target."""

from pathlib import Path
from typing import Any, Self

from conceptlab.config.concepts import LlmSource
from conceptlab.config.training import Model
from conceptlab.devices.gpus import check_build_tools
from conceptlab.execution.job import Job, read_model
from conceptlab.pipeline.paths import REPLY_CACHE_DIRECTORY
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext

REPLY_COST_TOKENS = 100  # about 20 generated tokens, each slower than a prompt's


class Config(StageConfig):
    runs_model = True

    source: LlmSource

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls.model_validate(
            {"source": context.study.catalog.sources[context.wildcards["source"]]}
        )

    def list_modules(self) -> list[str]:
        return [f"conceptlab.concepts.backends.{self.source.backend}_backend"]

    def needs_network(self) -> bool:
        return self.source.backend == "openai"

    def needs_vllm(self) -> bool:
        return self.source.backend == "vllm"

    def needs_own_process(self) -> bool:
        return True  # its model is not the worker's base model

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        """Unless it is served, the model is identified by the job's input."""
        unused = {"kind", "filter", *self.source.settings}  # `build_sets` reads them
        return self.source.model_dump(
            exclude=unused if self.needs_network() else {"model", *unused}
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        return (data.sentence_tokens + REPLY_COST_TOKENS) * data.count_targets()


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.generation import generate_replies
    from conceptlab.concepts.served_model import get_registry_directory, verify_served_model

    source, study_directory = config.source, Path(job.request.study_directory)
    if model := read_model(job.request):
        source = source.model_copy(update={"model": Model(**model)})
    if job.request.uses_gpu and config.needs_vllm():
        check_build_tools()
    elif job.request.uses_gpu:
        from conceptlab.devices.selection import initialize_gpu

        initialize_gpu()
    replies = generate_replies(
        pd.read_parquet(job.get_input("nouns")),
        source,
        study_directory / REPLY_CACHE_DIRECTORY,
        lambda: verify_served_model(source, get_registry_directory(study_directory.parent)),
    )
    if models := sorted({*filter(None, replies.pop("served_model"))}):
        job.notes["served_models"] = models
    replies.to_parquet(job.get_output("replies"), index=False)
