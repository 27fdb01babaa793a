"""The settings and files that determine the rows of a task or CONEM data set."""

from pathlib import Path

from conceptlab.config.conem import DatasetRows
from conceptlab.config.data import LabelledData, Labelling, TaskRows
from conceptlab.config.study import Study
from conceptlab.pipeline.paths import StudyPaths


def get_labelling(entry: LabelledData) -> Labelling:
    return Labelling(**entry.model_dump(include=set(Labelling.model_fields)))


def get_held_out_sizes(rows: TaskRows | DatasetRows) -> dict[str, int]:
    return {"validation": rows.validation, "test": rows.test}


def list_split_files(study: Study, entry: LabelledData) -> dict[str, list[Path]]:
    return {split: study.list_data_files(path) for split, path in entry.files.items()}


def get_dataset_overlaps_path(paths: StudyPaths) -> str:
    return f"{paths.root}/conem/datasets/overlaps.json"
