"""After any history, a run gives the tables of a fresh run of the final config."""

import copy
import os
import random
import shutil

import pytest
from snakemake.utils import update_config

from helpers.studies import Checkout

GRID = {"domains": ["news"], "variants": ["ntp", "loss_context"], "tasks": ["snli"]}
EDITS = [
    {"post_training": {"learning_rate": 0.02}},
    {"post_training": {"learning_rate": 0.01}},
    {"fine_tuning": {"steps": 3}},
    {"sets": {"max_members": 2}},
    {"data_seed": 1},
    {"seeds": [1]},
]


def edit_config(study, generator):
    study.history.append(copy.deepcopy(study.config))
    update_config(study.config, generator.choice(EDITS))


def revert_config(study, generator):
    study.config = generator.choice(study.history) | {"study": study.config["study"]}


def edit_data(study, generator):
    path = study.directory / "data/reviews.csv"
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *generator.sample(rows, len(rows) - 5)]))


def rename_study(study, generator):
    study.config["study"] += "r"
    study.results = study.results.rename(study.results.with_name(study.config["study"]))


def copy_study(study, generator):
    study.config["study"] += "c"
    study.results = shutil.copytree(study.results, study.results.with_name(study.config["study"]))


def corrupt_files(study, generator):
    """Overwrite, truncate or delete views, entries and provenance."""
    paths = sorted(
        p for p in study.results.parent.rglob("*") if p.is_file() and "logs" not in p.parts
    )
    for path in generator.sample(paths, 12):
        content = path.read_bytes()
        half = content[: len(content) // 2]
        path.write_bytes(generator.choice([half, half.ljust(len(content), b"0")]))
        if generator.random() < 0.3:
            path.unlink()


def delete_snakemake_directory(study, generator):
    shutil.rmtree(study.directory / ".snakemake", ignore_errors=True)


def kill_run(study, generator):
    """Kill a run of another config after a random number of its jobs have finished."""
    edit_config(study, generator)

    def count_entries():
        return len(list(study.results.parent.glob(".store/entries/*/*")))

    limit = count_entries() + generator.randint(1, 4)
    study.kill_when(lambda: count_entries() >= limit)
    shutil.rmtree(study.directory / ".snakemake/locks", ignore_errors=True)  # as `--unlock` does


def complete_run(study, generator):
    study.build()


ACTIONS = [
    edit_config,
    revert_config,
    edit_data,
    rename_study,
    copy_study,
    corrupt_files,
    delete_snakemake_directory,
    kill_run,
    complete_run,
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("history"), model_directory, **GRID)
    study.build()
    return study


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONCEPTLAB_TEST_HISTORIES", "2"))))
def test_any_history_gives_the_tables_of_a_fresh_run(finished, tmp_path, seed):
    study, generator = finished.copy_to(tmp_path), random.Random(seed)
    study.history = [copy.deepcopy(study.config)]
    for action in generator.sample(ACTIONS, len(ACTIONS)) + generator.choices(ACTIONS[:-2], k=3):
        print(action.__name__)
        action(study, generator)
    study.build()
    assert study.plan() == {}
    actual = study.read_tables()
    study.results = study.directory / "fresh" / study.config["study"]
    study.build(changes={"results_dir": "fresh"})
    assert actual == study.read_tables()
    assert len(actual) == 17
