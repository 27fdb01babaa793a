"""Collect documents from arXiv, the New York Times or YouTube."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import Collection
from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.files import read_json
from conceptlab.pipeline.paths import COLLECTED_DIRECTORY
from conceptlab.pipeline.stage import StageConfig, StageContext
from conceptlab.store.provenance import get_provenance_path


class Config(StageConfig):
    collection: Collection

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        corpus = context.study.catalog.corpora[context.wildcards["domain"]]
        return cls.model_validate({"collection": corpus.collect})

    def list_modules(self) -> list[str]:
        return [f"conceptlab.data.collectors.{self.collection.service}"]

    def needs_network(self) -> bool:
        return True


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.collectors import Document
    from conceptlab.data.collectors.page_cache import PageCache

    cache = PageCache(config.collection, Path(job.request.data_directory, COLLECTED_DIRECTORY))
    provenance = get_provenance_path(job.request.first_output)
    previous = read_json(provenance) if provenance.exists() else {}
    if previous.get("collection") == cache.directory.name and not cache.directory.exists():
        raise InputError(
            f"This study's corpus was collected into {cache.directory}, which is missing. Restore "
            f"it, or delete {provenance} to collect another corpus."
        )
    table = pd.DataFrame(cache.collect_documents(), columns=Document._fields)
    table.to_parquet(job.get_output("documents"), index=False)
    job.notes["collection"] = cache.directory.name
