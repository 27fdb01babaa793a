"""Read the targets of the gold file, with their accepted substitutes."""

from pathlib import Path
from typing import Self

from conceptlab.config.evidence import Gold
from conceptlab.execution.job import Job
from conceptlab.languages.registry import ENGLISH
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    gold: Gold
    parts_of_speech: list[str]
    language: str = ENGLISH

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        assert study.evidence.gold
        gold = study.evidence.gold.model_copy(update={"path": "", "sources": None})
        return cls(
            gold=gold, parts_of_speech=sorted(study.sets.parts_of_speech), language=study.language
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        assert context.study.evidence.gold
        return {"gold": [context.study.resolve_data_path(context.study.evidence.gold.path)]}


def run(job: Job, config: Config) -> None:
    from conceptlab.concepts.gold import read_gold

    targets = read_gold(job.files["gold"][0], config.gold, config.parts_of_speech, config.language)
    targets.to_parquet(job.get_output("nouns"), index=False)
