"""Results that are never stale and never lost, through real runs of a tiny study."""

import json
import os
import shutil
import subprocess

import pandas as pd
import pytest

from conceptlab import __version__
from conceptlab.files import hash_file
from helpers.processes import wait_for_output
from helpers.services import serve_chat_model
from helpers.studies import (
    SMALL_GRID,
    Checkout,
    append_text,
    count_computed,
    read_files,
)

GRID = {"domains": ["news"], "variants": ["ntp"], "tasks": ["snli"], "next_word_prompts": []}
ADAPTER = "adapters/news/ntp/seed0"
WEIGHTS = f"{ADAPTER}/adapter_model.safetensors"
TRAINING_JOBS = {"post_train": 1, "score_perplexity": 1, "fine_tune": 1}


def set_rate(value):
    return {"post_training": {"learning_rate": value}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("store"), "model", **GRID)
    shutil.copytree(model_directory, study.directory / "model")
    study.build()
    return study


@pytest.fixture
def study(finished, tmp_path):
    return finished.copy_to(tmp_path)


def test_a_renamed_study_with_a_new_rate_and_variant_mixes_nothing(study):
    study.results = study.results.rename(study.results.with_name("renamed"))
    catalog = {"variants": {"copy": {"objective": "ntp"}}}
    changes = {
        "study": "renamed",
        "variants": ["ntp", "copy"],
        "catalog": catalog,
        **set_rate(0.02),
    }
    assert count_computed(study.build(changes=changes))["post_train"] == 2
    first, second = (hash_file(path) for path in study.results.glob("adapters/**/*.safetensors"))
    assert first == second
    (row,) = pd.read_csv(study.results / "tables/verdict.csv").itertuples()
    assert (row.change, row.verdict) == (0, "too little data")


def test_a_mistyped_rate_loses_nothing_and_gc_deletes_only_what_is_unused(study, finished):
    study.build(changes=set_rate(1e30), fails=True)
    assert not (study.results / WEIGHTS).exists()
    assert "Nothing is unused" in study.run(command="gc", changes=set_rate(1e30))
    assert count_computed(study.build()) == {}
    assert study.read_tables() == finished.read_tables()

    study.run("--cores", "2", "--config", "post_training.learning_rate=0.001", command="run")
    assert study.read_provenance(ADAPTER)[0]["settings"]["training"]["learning_rate"] == 0.001
    assert count_computed(study.build()) == {}
    assert study.read_tables() == finished.read_tables()

    entries = study.results.parent / ".store/entries/post_train"
    assert "Nothing was deleted" in study.run(command="gc", stdin=subprocess.DEVNULL)
    assert len(list(entries.iterdir())) == 2
    assert "post_train/news" in study.run("--yes", command="gc")
    assert len(list(entries.iterdir())) == 1
    assert count_computed(study.plan(changes=set_rate(0.001))) == TRAINING_JOBS
    assert count_computed(study.plan(changes={"study": "second"})) == {}


def test_a_corrupt_view_is_restored_and_a_corrupt_entry_is_trained_again(study, finished):
    weights = study.results / WEIGHTS
    os.truncate(weights, 100)
    assert "corrupt" in study.run(
        "We", weights.parent, command="predict", use_config=False, fails=True
    )
    assert count_computed(study.build()) == {}

    for path in (
        weights,
        *study.results.parent.glob(f".store/entries/post_train/*/{weights.name}"),
    ):
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(path.stat().st_size // 2))
    (tuned,) = study.read_provenance("fine_tuned/snli/news/ntp/seed0")
    assert count_computed(study.build()) == TRAINING_JOBS
    assert hash_file(weights) == hash_file(finished.results / WEIGHTS)
    assert study.read_provenance("fine_tuned/snli/news/ntp/seed0") == [tuned]
    assert study.read_tables() == finished.read_tables()


@pytest.mark.parametrize(
    "name", ["test.yaml", "model/model.safetensors", "src/conceptlab/training/examples.py"]
)
def test_a_queued_job_runs_what_was_planned_or_fails(study, name):
    targets = [f"results/test/adapters/news/ntp/seed{seed}/curve.parquet" for seed in (1, 2)]
    path = study.directory / name
    with study.start_blocked(*targets, "--cores", "1", changes={"seeds": [1, 2]}) as controller:
        original = path.read_bytes()
        edits = {".yaml": original.replace(b"0.01", b"0.5"), ".py": original + b"CHANGED = True\n"}
        path.write_bytes(edits.get(path.suffix, original[:-4] + bytes(4)))
    output = wait_for_output(controller)
    path.write_bytes(original)
    records = study.read_provenance("adapters/news/ntp/seed[12]")
    if name == "test.yaml":
        assert [record["settings"]["training"]["learning_rate"] for record in records] == [0.01] * 2
    else:
        assert f"{name} has changed since this run was planned" in output
        assert not records


def test_accept_keeps_results_across_a_code_change(study, finished):
    append_text(study.directory / "src/conceptlab/training/examples.py", "CHANGED = True\n")
    assert count_computed(study.plan())["post_train"] == 1
    study.run(command="accept", changes=set_rate(0.5))
    assert count_computed(study.plan(changes=set_rate(0.5)))["post_train"] == 1

    study.run(command="accept")
    assert count_computed(study.build()) == {}
    assert study.read_tables() == finished.read_tables()
    (old,), (new,) = (each.read_provenance(ADAPTER) for each in (finished, study))
    assert old["code"] == new["code"] != new["accepted"]["code"]
    assert (
        f"post_train: conceptlab {__version__}, code {old['code'][:12]}"
        in (study.results / "report.html").read_text()
    )

    assert count_computed(study.plan(changes={"study": "new"}))["post_train"] == 1
    shutil.rmtree(study.results / "adapters")
    study.results = study.results.rename(study.results.with_name("renamed"))
    study.config["study"] = "renamed"
    assert count_computed(study.plan()) == {}
    target = f"results/renamed/{WEIGHTS}"
    study.build(target, "--forcerun", "post_train")
    assert "accepted" not in study.read_provenance(ADAPTER)[0]
    assert study.plan(target) == {}


def test_a_library_upgrade_reruns_its_stages_unless_it_is_accepted(study):
    def install_torch(version):
        directory = study.directory / "src/torch-0.dist-info"
        directory.mkdir(exist_ok=True)
        (directory / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")

    old_version = study.read_provenance(ADAPTER)[0]["packages"]["torch"]
    install_torch(old_version.rpartition(".")[0] + ".99+cu999")
    assert study.plan() == {}
    install_torch("99.1.0")
    jobs = count_computed(study.plan())
    assert jobs["post_train"] == 1
    assert not {"select_sentences", "prepare_task", "download_base_model"} & jobs.keys()
    study.run(command="accept")
    assert count_computed(study.build()) == {}
    assert f"torch {old_version}" in (study.results / "report.html").read_text()


def test_a_new_file_format_is_neither_restored_nor_accepted(study):
    def rename_corpus(name):
        (study.directory / "data/news.txt").copy(study.directory / "data" / name)
        return {"catalog": {"corpora": {"news": {"files": [name]}}}}

    assert count_computed(study.plan(changes=rename_corpus("news.v2.TXT"))) == {}
    study.run(command="accept", changes=rename_corpus("news.tsv"))
    assert "select_sentences" in study.plan(changes=rename_corpus("news.tsv"))


def test_only_a_whole_run_removes_unplanned_views_and_it_keeps_the_users_files(study):
    tuned, changes = study.results / "fine_tuned", {"tasks": []}
    shutil.copytree(tuned, study.results / "backup")
    (study.results / "tasks/snli/notes.txt").write_text("my notes")
    (study.results / "tasks/snli/counts.json").write_text("my edit")
    shutil.rmtree(study.results.parent / ".store/entries/fine_tune")
    backup = read_files(study.results / "backup")
    study.build("results/test/tables/perplexity.csv", changes=changes)
    assert read_files(tuned) == backup

    assert "counts.json" in study.run("--cores", "2", changes=changes)
    assert not tuned.exists()
    assert read_files(study.results / "backup") == backup
    assert [*read_files(study.results / "tasks").values()] == [b"my notes"]
    assert [*read_files(study.results.parent / ".store/modified").values()] == [b"my edit"]
    assert count_computed(study.plan()) == {}


def test_a_killed_controllers_lock_refuses_a_run_before_its_first_pass(study):
    (study.directory / ".snakemake/locks").mkdir(exist_ok=True)
    (study.directory / ".snakemake/locks/0.output.lock").write_text(f"results/test/{WEIGHTS}\n")
    before = read_files(study.results.parent)
    output = study.run("--cores", "1", changes={"data_seed": 1}, fails=True)
    assert "--unlock" in output
    assert read_files(study.results.parent) == before


def test_two_controllers_share_the_store(study):
    other = study.copy_to(study.directory.with_name(f"{study.directory.name} other"))
    changes = {"results_dir": str(study.results.parent), **set_rate(0.03)}
    controllers = [
        each.start("--cores", "1", changes=changes | {"study": name})
        for each, name in ((study, "test"), (other, "other"))
    ]
    outputs = [wait_for_output(controller) for controller in controllers]
    assert [controller.returncode for controller in controllers] == [0, 0], outputs
    other.results = study.results.with_name("other")
    assert study.read_tables() == other.read_tables()
    assert study.read_provenance(ADAPTER) == other.read_provenance(ADAPTER)


def test_a_moved_model_is_exported_from_its_new_directory(study, tmp_path):
    (study.directory / "model").rename(study.directory / "moved")
    assert count_computed(study.build(changes={"model": {"name": "moved"}})) == {}
    study.run(study.results / ADAPTER, "exported", "--adapter", command="export", use_config=False)
    config = json.loads((study.directory / "exported/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(study.directory / "moved")


def test_replies_of_two_served_models_are_never_mixed(tmp_path):
    def read_replies():
        paths = study.results.glob("concepts/llm/*/replies.parquet")
        return {reply for path in paths for reply in pd.read_parquet(path).reply}

    with serve_chat_model("[alpha]") as server:
        source = {"backend": "openai", "base_url": server.url, "model": {"name": "served"}}
        changes = {"roles": {"context": "llm"}, "catalog": {"sources": {"llm": source}}}
        study = Checkout(tmp_path, "unused", **SMALL_GRID, **changes)
        targets = [
            f"results/test/concepts/llm/{name}/replies.parquet" for name in ("news", "arxiv")
        ]
        study.build(targets[0])
        server.reply = "[beta]"
        assert count_computed(study.build(*targets))["ask_for_synonyms"] == 2
        assert read_replies() == {"[beta]"}
        assert study.build(*targets) == {}

        shutil.rmtree(study.results / "cache/replies")
        assert count_computed(study.plan(*targets)) == {"ask_for_synonyms": 2}
        study.build(*targets)
        server.reply = "[alpha]"
        assert count_computed(study.build(targets[0])) == {}
        assert set(pd.read_parquet(study.directory / targets[0]).reply) == {"[alpha]"}
