"""List the texts of a benchmark's evaluation documents, for `find_overlaps`."""

from collections.abc import Iterator
from pathlib import Path

from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return context.study.list_benchmark_files()


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings in a document's fields, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.integrations.harness import create_task_manager

    name = job.wildcards["benchmark"]
    tasks = create_task_manager(name, job.files["definitions"]).load([name])["tasks"]
    documents = (document for task in tasks.values() for document in task.eval_docs)
    texts = sorted({text for document in documents for text in _iter_strings(document)})
    pd.DataFrame({"text": texts}, dtype=str).to_parquet(job.get_output("texts"), index=False)
