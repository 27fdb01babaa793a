"""Turn a source's candidates into concept sets."""

from importlib import import_module
from pathlib import Path
from typing import Any, Self

from conceptlab.config.concepts import FileSource, Sets
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    sets: Sets
    kind: str | None = None
    # A source's other settings reach this job through its inputs.
    relation: str | None = None
    keep: int | None = None
    min_score: float | None = None
    seed: int | None = None

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        source = context.study.catalog.sources[context.wildcards["source"]]
        return cls(sets=context.study.sets, **source.model_dump(include=set(cls.model_fields)))

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, wildcards = context.study, context.wildcards
        if isinstance(source := study.catalog.sources[wildcards["source"]], FileSource):
            return {"sets": study.list_source_files(source, wildcards["domain"])}
        return {}

    def list_modules(self) -> list[str]:
        return [f"conceptlab.sources.{self.kind}"]

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        # The inputs tell the kinds apart, except that `shuffled` has those of `random`.
        return self.model_dump(exclude=set() if self.kind == "shuffled" else {"kind"})


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.sets import build_sets

    tables = {name: pd.read_parquet(path) for name, (path,) in job.inputs.items()}
    nouns, propose = tables["nouns"], import_module(config.list_modules()[0]).propose_candidates
    match config.kind:
        case "wordnet":
            candidates = propose(nouns, config.relation)
        case "llm":
            candidates = propose(nouns, tables["replies"])
        case "rerank":
            candidates = propose(nouns, tables["ranking"], config.keep, config.min_score)
        case "random" | "shuffled":
            candidates = propose(tables["like"], config.seed)
        case _:
            candidates = propose(nouns, job.files["sets"])
    sets = build_sets(nouns, candidates, config.sets)
    sets.assign(source=job.wildcards["source"]).to_parquet(job.get_output("sets"), index=False)
    job.notes["statistics"] = {
        "targets_per_sentence": len(sets) / sets.sentence.nunique(),
        "substitutes_per_target": sum(len(m) - 1 for m in sets.members.dropna()) / len(sets),
    }
