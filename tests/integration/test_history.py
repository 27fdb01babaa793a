"""After any history, a run gives the directory of a fresh run of the final config."""

import copy
import json
import os
import random
import re
import shutil

import pytest
from snakemake.utils import update_config

from conceptlab.store.lock import lock_study
from helpers.studies import Checkout, append_text, read_files

GRID = {"domains": ["news"], "variants": ["ntp", "loss_context"], "tasks": ["snli"]}
EDITS = [
    {"post_training": {"learning_rate": 0.02}},
    {"post_training": {"learning_rate": 0.01}},
    {"fine_tuning": {"steps": 3}},
    {"sets": {"max_members": 2}},
    {"data_seed": 1},
    {"seeds": [1]},
    {"tasks": []},
]
SWEEPS = [{"fine_tuning.steps": [2]}, {"post_training.learning_rate": [0.01, 0.02]}]
STABLE_PROVENANCE = ["rule", "wildcards", "outputs", "settings", "dtype"]


def edit_config(study, generator):
    study.history.append(copy.deepcopy(study.config))
    update_config(study.config, generator.choice(EDITS))


def toggle_sweep(study, generator):
    study.history.append(copy.deepcopy(study.config))
    if not study.config.pop("sweep", None):
        study.config["sweep"] = generator.choice(SWEEPS)


def accept_code_change(study, generator):
    """The change alters no number, so a fresh run equals the accepted results."""
    append_text(study.directory / "src/conceptlab/training/examples.py", "CHANGED = True\n")
    study.run(command="accept")


def run_second_study(study, generator):
    """Build another study's adapter, and overwrite that study's files."""
    before, directory = read_files(study.results), study.results.with_name("second")
    changes = {"study": "second", **generator.choice(EDITS[:4])}
    study.build("--until", "post_train", changes=changes)
    overwrite_views(directory, generator)
    assert read_files(study.results) == before


def write_to_views(study, generator):
    overwrite_views(study.results, generator)


def overwrite_views(directory, generator):
    def read_other_files():
        files = read_files(directory.parent)
        return {path: each for path, each in files.items() if path.parts[0] != directory.name}

    before = read_other_files()
    paths = sorted(p for p in directory.rglob("*") if p.suffix in (".parquet", ".safetensors"))
    for path in generator.sample(paths, 3):
        path.write_text("overwritten in place")
    assert read_other_files() == before


def refuse_second_run(study, generator):
    with lock_study(study.results):
        before = read_files(study.results.parent)
        output = study.run("--cores", "1", changes={"data_seed": 7}, fails=True)
        assert "Directory cannot be locked" in output
        assert read_files(study.results.parent) == before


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
    toggle_sweep,
    write_to_views,
    accept_code_change,
    run_second_study,
    refuse_second_run,
    kill_run,
    complete_run,
]
INSTANT_ACTIONS = ACTIONS[: ACTIONS.index(accept_code_change)]


def describe_study(directory):
    """Return every file's content, without what records how and when it was computed."""
    contents = {}
    for path, content in read_files(directory).items():
        if path.name.endswith(".provenance.json"):
            contents[path] = [json.loads(content)[field] for field in STABLE_PROVENANCE]
        elif path.suffix == ".html":
            contents[path] = re.sub(rb"<p[^>]*>Some results were made by.*</p>|\s", b"", content)
        elif not {"live", "resume", ".runs", "accepted.json"}.intersection(path.parts):
            contents[path] = content
    return contents


def list_job_records(directory):
    """Return the jobs that have a log or live metrics."""
    logs = (str(path.relative_to(directory)) for path in directory.rglob("*.log"))
    live = {path.parent.relative_to(directory) for path in directory.glob("live/**/*.jsonl")}
    return {name.replace(".restore.log", ".log") for name in logs} | live


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("history"), model_directory, **GRID)
    study.build()
    return study


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONCEPTLAB_TEST_HISTORIES", "2"))))
def test_any_history_gives_the_directory_of_a_fresh_run(finished, tmp_path, seed):
    study, generator = finished.copy_to(tmp_path), random.Random(seed)
    study.history = [copy.deepcopy(study.config)]
    for action in generator.sample(ACTIONS, len(ACTIONS)) + generator.choices(INSTANT_ACTIONS, k=3):
        print(action.__name__)
        action(study, generator)
    study.build()
    assert study.plan() == {}
    study.build(changes={"results_dir": "fresh"}, server_group="fresh")
    fresh = study.directory / "fresh" / study.config["study"]
    actual, expected = describe_study(study.results), describe_study(fresh)
    assert sorted(actual) == sorted(expected)
    assert [path for path in expected if actual[path] != expected[path]] == []
    assert list_job_records(study.results) <= list_job_records(fresh)
    assert sum(path.suffix == ".csv" for path in expected) >= 17
