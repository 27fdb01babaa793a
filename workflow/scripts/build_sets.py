"""Turn a source's candidates into concept sets."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from conceptlab.components.loading import bind_settings
from conceptlab.components.reference import SOURCE, Component, find_component
from conceptlab.config.concepts import Sets
from conceptlab.config.source_signature import iter_file_settings
from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    sets: Sets
    kind: str
    filter: bool | None = None
    settings: dict[str, Any]
    """Those of the function, without its files. The others reach this job through its inputs."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_stored_settings(cls, value: Any) -> Any:
        """Formats 1 and 2 stored the settings as fields. Format 1 stored no `kind`."""
        if not isinstance(value, dict) or "settings" in value:
            return value
        kinds = {"relation": "wordnet", "keep": "rerank", "min_score": "rerank", "seed": "random"}
        settings = {name: value[name] for name in kinds if value.get(name) is not None}
        kind = value.get("kind") or next(map(kinds.get, settings), "llm")
        return {
            "sets": value.get("sets"),
            "kind": kind,
            "settings": {} if kind == "llm" else settings,
        }

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        source = context.study.catalog.sources[context.wildcards["source"]]
        files = source.resolve_files(Path)
        settings = {name: value for name, value in source.settings.items() if name not in files}
        return cls(
            sets=context.study.sets, kind=source.kind, filter=source.filter, settings=settings
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, wildcards = context.study, context.wildcards
        source = study.catalog.sources[wildcards["source"]]
        files = study.list_source_files(source, wildcards["domain"])
        return {get_file_group_name(name): paths for name, paths in files.items()}

    @property
    def component(self) -> Component:
        return find_component(SOURCE, self.kind)

    def list_components(self) -> list[Component]:
        return [self.component]

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        # Only its inputs tell these two kinds apart in a result of format 1.
        kind = None if self.kind in ("llm", "file") else self.kind
        settings = self.component.drop_default_settings(self.settings)
        return self.model_dump(mode="json") | {"kind": kind, "settings": settings}


def get_file_group_name(setting: str) -> str:
    return "sets" if setting == "path" else f"sets/{setting}"


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.rejections import ATTRIBUTE
    from conceptlab.concepts.sets import build_sets
    from conceptlab.data.whole_texts import count_texts

    files = {
        name: paths if is_list else paths[0]
        for name, is_list in iter_file_settings(config.component)
        if (paths := job.files.get(get_file_group_name(name)))
    }
    propose = bind_settings(config.component, config.settings | files)
    for name, value in propose.keywords.items():
        values = value if isinstance(value, list) else [value]
        if name not in files and any(isinstance(each, Path) for each in values):
            raise InputError(
                f"The content of the setting {name!r} of {config.kind} would be in no key. Name "
                "the file that defines the function, and annotate the setting with `Path` itself."
            )
    tables = {name: pd.read_parquet(path) for name, (path,) in job.inputs.items()}
    sets = build_sets(tables.pop("nouns"), propose, config.sets, config.filter, **tables)
    job.notes[ATTRIBUTE] = sets.attrs.pop(ATTRIBUTE)
    sets.assign(source=job.wildcards["source"]).to_parquet(job.get_output("sets"), index=False)
    job.notes["statistics"] = {
        "targets_per_sentence": len(sets) / count_texts(sets),
        "substitutes_per_target": sum(len(m) - 1 for m in sets.members.dropna()) / len(sets),
    }
