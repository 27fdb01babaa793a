"""Label, deduplicate and split the rows of a task or CONEM data set."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import SPLITS, LabelledData, Labelling
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig, StageContext, measure_rows
from conceptlab.runtime.job import Job


class Config(StageConfig):
    task: Labelling
    sizes: dict[str, int]
    seed: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        sizes = study.task_rows if "task" in context.wildcards else study.conem.rows
        return cls(
            task=Labelling(**_get_entry(context).model_dump(include=set(Labelling.model_fields))),
            sizes={"validation": sizes.validation, "test": sizes.test},
            seed=study.data_seed,
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        files = _get_entry(context).files
        return {split: context.study.list_data_files(path) for split, path in files.items()}


def _get_entry(context: StageContext) -> LabelledData:
    catalog, (name,) = context.study.catalog, context.wildcards.values()
    return catalog.tasks[name] if "task" in context.wildcards else catalog.datasets[name]


def run(job: Job, config: Config) -> None:
    from conceptlab.data.tasks import prepare_task

    paths, (name,) = job.files or job.inputs, job.wildcards.values()
    files = {split: paths[split] for split in SPLITS if split in paths}
    rows, row_count, dropped = prepare_task(
        config.task, files, config.sizes, config.seed, job.output_directory
    )
    rows.to_parquet(job.get_output("rows"), index=False)
    write_json(job.get_output("counts"), {"data": name, "read": row_count, "dropped": dropped})
    job.notes["statistics"] = measure_rows(rows.texts, rows.split)
