"""Download the splits of a corpus, task, CONEM data set or set of ratings from the hub."""

from pathlib import Path
from typing import Any, Self

from conceptlab.config.data import SPLITS, Hub
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    hub: Hub
    label_column: str | None = None
    labels: list[str] = []

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        catalog, (name,) = context.study.catalog, context.wildcards.values()
        if context.rule == "download_corpus":
            return cls.model_validate({"hub": catalog.corpora[name].hub})
        if context.rule == "download_ratings":
            return cls(hub=context.study.evidence.hub_ratings[name].hub)
        entry = catalog.tasks[name] if context.rule == "download_task" else catalog.datasets[name]
        return cls.model_validate(entry.model_dump(include=set(cls.model_fields)))

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        """`hub.id` may name a local directory."""
        paths = Path(cls.from_context(context).hub.id).rglob("[!.]*")
        return {"dataset": sorted(filter(Path.is_file, paths))}

    def needs_network(self) -> bool:
        return True


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.hub import download_dataset

    for split in job.request.outputs:  # outputs are fixed, so a split that the hub lacks is empty
        pd.DataFrame().to_parquet(job.get_output(split))
    splits: dict[str, Any] = {split: None for split in SPLITS if split not in job.request.outputs}
    hub = config.hub.model_copy(update=splits)
    revision = download_dataset(hub, job.output_directory, config.label_column, config.labels)
    job.notes["dataset"] = {"id": hub.id, "revision": revision}
