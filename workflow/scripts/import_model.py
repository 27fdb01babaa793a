"""Copy an external adapter or full model into the study, and check that it can be scored."""

from pathlib import Path
from typing import Any, Self

from conceptlab.config.training import LOCAL_MODEL_FILES, Model, Variant
from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import RunId, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    quantization: str
    external: Variant
    identity: RunId

    @property
    def directory(self) -> Path:
        return self.external.resolve_directory(self.identity.train_domain, self.identity.seed)

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, run = context.study, context.grid.get_run(context.wildcards)
        variant = study.catalog.variants[run.variant]
        return cls(quantization=study.quantization, external=variant, identity=run)

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        model = Model(name=str(cls.from_context(context).directory))
        paths = model.list_local_files([*LOCAL_MODEL_FILES, "*.safetensors"])
        return {path.name: [path] for path in paths}

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        """The model is identified by its files, not by its path."""
        return self.model_dump(mode="json", exclude={"external"})


def run(job: Job, config: Config) -> None:
    from conceptlab.data.hub import resolve_model_directory
    from conceptlab.execution.session import ModelSession, get_pinned_model
    from conceptlab.modeling.external import check_same_tokenizer, copy_adapter, copy_full_model
    from conceptlab.modeling.external_validation import check_external_directory

    directory, kind = config.directory, config.external.external_kind
    base_directory = resolve_model_directory(get_pinned_model(job))
    assert kind
    check_external_directory(directory, kind, base_directory)
    if kind == "adapter":
        copy_adapter(directory, job.output_directory)
    else:
        check_same_tokenizer(directory, base_directory)
        copy_full_model(directory, job.output_directory)
    try:
        ModelSession(job, config.quantization, [job.output_directory])
    except InputError as error:  # the user knows the original's path, not the copy's
        raise InputError(str(error).replace(str(job.output_directory), str(directory))) from None
    job.finalizers.clear()  # no token was scored, so there is no throughput to record
    job.notes["variant_description"] = config.external.describe()
