"""List each CONEM data set's training rows that overlap a held-out row of another data set."""

from pathlib import Path
from typing import Self

from conceptlab.config.data import SPLITS, Labelling
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.labelled_data import get_held_out_sizes, get_labelling, list_split_files
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    datasets: dict[str, Labelling]
    trained: list[str]
    """The data sets whose training rows are used."""
    sizes: dict[str, int]
    seed: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, conem = context.study, context.study.conem
        return cls(
            datasets={n: get_labelling(study.catalog.datasets[n]) for n in conem.all_datasets},
            trained=sorted(conem.datasets),
            sizes=get_held_out_sizes(conem.rows),
            seed=study.data_seed,
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study = context.study
        return {
            f"{name}/{split}": paths
            for name in sorted(study.conem.all_datasets)
            for split, paths in list_split_files(study, study.catalog.datasets[name]).items()
        }


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.tasks import find_dataset_overlaps, prepare_task

    paths = job.files | {f"{p.parent.name}/{p.stem}": [p] for p in job.inputs.get("downloads", [])}

    def prepare_rows(name: str) -> pd.DataFrame:
        files = {split: paths[key] for split in SPLITS if (key := f"{name}/{split}") in paths}
        task = config.datasets[name]
        return prepare_task(task, files, config.sizes, config.seed, job.output_directory)[0]

    tables = ((name, prepare_rows(name)) for name in sorted(config.datasets))
    overlaps = find_dataset_overlaps(tables, config.trained, job.output_directory)
    write_json(job.get_output("overlaps"), overlaps)
