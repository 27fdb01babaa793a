"""Read people's judgments: rated substitutes, or rated sentence pairs."""

from pathlib import Path
from typing import Self

from conceptlab.config.evidence import RATING_COLUMNS
from conceptlab.execution.job import Job
from conceptlab.languages.registry import ENGLISH
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    max_rows: int | None
    parts_of_speech: list[str] = []
    """Set for substitutes."""
    language: str = ENGLISH
    """Set for substitutes."""
    hub_columns: dict[str, list[str]] = {}

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        evidence = context.study.evidence
        if context.rule == "read_substitutes":
            parts_of_speech = sorted(context.study.sets.parts_of_speech)
            return cls(
                max_rows=evidence.max_rows,
                parts_of_speech=[*parts_of_speech],
                language=context.study.language,
            )
        columns = {name: entry.columns for name, entry in evidence.hub_ratings.items()}
        return cls(max_rows=evidence.max_rows, hub_columns=columns)

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, is_substitutes = context.study, context.rule == "read_substitutes"
        entries = (
            study.evidence.substitute_ranking
            if is_substitutes
            else study.evidence.sentence_similarity
        )
        return {
            name: [study.resolve_data_path(path)]
            for name, path in entries.items()
            if isinstance(path, str)
        }


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.concepts.gold import read_rated_substitutes
    from conceptlab.data.ratings import read_ratings

    downloads = {path.parent.name: [path] for path in job.inputs.get("downloads", [])}
    tables = []
    for name, (path,) in sorted((job.files | downloads).items()):
        if config.parts_of_speech:
            table = read_rated_substitutes(path, config.parts_of_speech, config.language)
        else:
            table = read_ratings(path, config.hub_columns.get(name, RATING_COLUMNS))
        table = table.assign(gold=name, row=range(len(table)))
        tables.append(table.sample(frac=1, random_state=0).iloc[: config.max_rows])
    pd.concat(tables).to_parquet(job.get_output("rows"), index=False)
