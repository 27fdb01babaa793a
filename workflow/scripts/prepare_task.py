"""Label, deduplicate and split the rows of a task or CONEM data set."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import SPLITS, LabelledData, Labelling
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.labelled_data import (
    get_dataset_overlaps_path,
    get_held_out_sizes,
    get_labelling,
    list_split_files,
)
from conceptlab.pipeline.stage import StageConfig, StageContext, measure_rows


class Config(StageConfig):
    task: Labelling
    sizes: dict[str, int]
    seed: int
    excluded: list[str] = []
    """What `find_dataset_overlaps` found. As a setting, unlike an input, it changes the key only
    when another data set changes this one's rows."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, name = context.study, context.wildcards.get("dataset")
        overlaps_path = get_dataset_overlaps_path(context.paths)
        return cls(
            task=get_labelling(_get_entry(context)),
            sizes=get_held_out_sizes(study.conem.rows if name else study.task_rows),
            seed=study.data_seed,
            excluded=context.read_early_result(overlaps_path).get(name, []) if name else [],
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return list_split_files(context.study, _get_entry(context))


def _get_entry(context: StageContext) -> LabelledData:
    catalog, (name,) = context.study.catalog, context.wildcards.values()
    return catalog.tasks[name] if "task" in context.wildcards else catalog.datasets[name]


def run(job: Job, config: Config) -> None:
    from conceptlab.data.tasks import prepare_task

    paths, (name,) = job.files or job.inputs, job.wildcards.values()
    files = {split: paths[split] for split in SPLITS if split in paths}
    rows, row_count, dropped = prepare_task(
        config.task, files, config.sizes, config.seed, job.output_directory, config.excluded
    )
    rows.to_parquet(job.get_output("rows"), index=False)
    write_json(job.get_output("counts"), {"data": name, "read": row_count, "dropped": dropped})
    job.notes["statistics"] = measure_rows(rows.texts, rows.split)
