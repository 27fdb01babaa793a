"""Pin a model's revision, and download it if it is on the hub."""

from pathlib import Path
from typing import Any, Self

from conceptlab.config.concepts import LlmSource, RerankSource
from conceptlab.config.training import Model
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    model: Model

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        if context.rule == "download_source_model":
            source = study.catalog.sources[context.wildcards["source"]]
            assert isinstance(source, LlmSource | RerankSource)
            return cls(model=source.model)
        return cls(
            model=study.model if context.rule == "download_base_model" else study.conem.model
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return {"model": cls.from_context(context).model.list_local_files()}

    def needs_network(self) -> bool:
        return True

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        """A local model is identified by its files, not by its path."""
        return {} if has_files else super().get_key_settings(has_files)


def run(job: Job, config: Config) -> None:
    from conceptlab.data.hub import pin_model, read_model_config, resolve_model_directory
    from conceptlab.modeling.architectures import estimate_size_billions
    from conceptlab.modeling.validation import check_model_directory

    model = pin_model(config.model)
    check_model_directory(resolve_model_directory(model))
    write_json(job.get_output("model"), model.model_dump())
    job.notes["billions"] = estimate_size_billions(read_model_config(model))
