"""What Snakemake plans after each kind of change, on the full 189-model grid."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from helpers.model_fixtures import ROOT
from helpers.studies import FULL, TASK, Checkout, append_text, count_computed


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    """Every artifact is a placeholder under its planned key."""
    study = Checkout(tmp_path_factory.mktemp("reruns"), model_directory, roles={"context": "llm"})
    study.write_config()
    subprocess.run(
        [sys.executable, ROOT / "tests/helpers/stub_results.py", "--configfile", "test.yaml"],
        cwd=study.directory,
        env={**os.environ, "PYTHONPATH": str(study.directory / "src")},
        check=True,
    )
    return study


def plan_reruns(study, *targets, **changes):
    jobs = study.plan(*targets, changes=changes)
    return {rule: jobs[rule] for rule in count_computed(jobs)}


@contextmanager
def edit_file(path, edit):
    original, stat = path.read_text(), path.stat()
    path.write_text(edit(original))
    assert path.read_text() != original
    os.utime(path, (stat.st_atime, stat.st_mtime - 3600))  # as when an older copy is moved in
    try:
        yield
    finally:
        path.write_text(original)


def test_the_full_study_is_planned_without_data_or_torch(tmp_path, model_directory):
    study = Checkout(tmp_path, model_directory)
    study.config = {"study": "paper"}
    shutil.rmtree(tmp_path / "data")
    for module in ("torch", "transformers"):
        (tmp_path / "src" / f"{module}.py").write_text(
            "raise RuntimeError('planning imported this')"
        )
    planned = count_computed(study.plan())
    assert (planned["post_train"], planned["fine_tune"]) == (20, 189)


def test_nothing_reruns_after_nothing_or_a_touch_or_a_pull(finished):
    assert finished.plan() == {}
    files = [path for path in finished.directory.rglob("*") if ".snakemake" not in path.parts]
    now = time.time()
    # Inputs end up newer than their outputs, which is the worst order.
    for age, path in enumerate(sorted(files, key=lambda path: path.stat().st_mtime)):
        os.utime(path, (now - age / 1000,) * 2)
    assert finished.plan() == {}
    for directory in ("src", "workflow", "data"):
        moved = (finished.directory / directory).rename(finished.directory / "old")
        shutil.copytree(moved, finished.directory / directory, copy_function=shutil.copy)
        shutil.rmtree(moved)
    assert finished.plan() == {}


def test_one_domains_text(finished):
    with edit_file(
        finished.directory / "data/news.txt", lambda text: text + "\nOne more sentence of news."
    ):
        jobs = plan_reruns(finished)
    assert count_computed(jobs) == {
        "select_sentences": 1,
        "find_nouns": 1,
        "ask_for_synonyms": 1,
        "build_sets": 2,
        "combine_domains": 1,
        "post_train": 10,
        "fine_tune": 90,
        "score_perplexity": 10 * 3 + 11,
        "compare_next_words": 1,
        "find_overlaps": 1,
        "sample_distractors": 2,
        "score_concept_ranking": 5 + 5 * 3 + 1,
    }
    assert all(re.search("news|combined|^$", job) for each in jobs.values() for job in each)


def test_a_task_is_added(finished):
    catalog = {"tasks": {"mine": {**TASK, "instruction": "Classify."}}}
    jobs = plan_reruns(finished, tasks=[*FULL["tasks"], "mine"], catalog=catalog)
    assert count_computed(jobs) == {
        "prepare_task": 1,
        "find_overlaps": 1,
        "fine_tune": 21,
        "evaluate_untuned": 1,
    }


def test_a_domain_is_taken_off(finished):
    jobs = plan_reruns(finished, domains=["youtube", "news"])
    assert (len(jobs["post_train"]), len(jobs["fine_tune"])) == (5, 45)
    assert all("combined" in job for job in jobs["post_train"] + jobs["fine_tune"])


def test_a_variant_is_taken_off_and_domains_are_reordered(finished):
    jobs = plan_reruns(finished, variants=FULL["variants"][:-1], domains=FULL["domains"][::-1])
    assert count_computed(jobs) == {"compare_next_words": 1}


def test_a_seed_is_added(finished):
    jobs = plan_reruns(finished, seeds=[0, 1])
    assert count_computed(jobs) == {
        "post_train": 20,
        "fine_tune": 189,
        "score_perplexity": 60,
        "score_concept_ranking": 30,
    }
    assert all(re.search("seed=?1", job) for each in jobs.values() for job in each)


def test_the_fine_tuning_rate(finished):
    assert count_computed(plan_reruns(finished, fine_tuning={"learning_rate": 0.5})) == {
        "fine_tune": 189
    }


@pytest.mark.parametrize(
    "change", [{"model": {"name": "other/model"}}, {"message": "Like {word}?"}]
)
def test_the_synonym_model_or_prompt(finished, change):
    jobs = plan_reruns(finished, catalog={"sources": {"llm": change}})
    assert (len(jobs["post_train"]), len(jobs["fine_tune"])) == (8, 72)
    assert all("_context" in job for job in jobs["post_train"] + jobs["fine_tune"])


def test_memory_threads_partition_token_budget_and_data_directory(finished):
    shutil.copytree(finished.directory / "data", finished.directory / "moved")
    compute = {"threads": 2, "token_budget": 99, "memory_factor": 2, "time_factor": 2}
    arguments = ["--profile", "slurm", "--set-resources", "fine_tune:slurm_partition=other"]
    assert finished.plan(*arguments, changes={"compute": compute, "data_dir": "moved"}) == {}


def test_the_loss_code(finished):
    with edit_file(
        finished.directory / "src/conceptlab/training/examples.py",
        lambda text: text + "CHANGED = True\n",
    ):
        jobs = plan_reruns(finished)
    expected = {"post_train": 20, "fine_tune": 180, "score_perplexity": 60, "compare_next_words": 1}
    assert count_computed(jobs) == expected | {"score_concept_ranking": 30}


def test_the_table_code(finished):
    with edit_file(
        finished.directory / "src/conceptlab/report/perplexity.py",
        lambda text: text + "CHANGED = True\n",
    ):
        assert set(finished.plan()) == {"tabulate_perplexity", "plot_figure", "write_report", "all"}


def test_a_domains_target_trains_no_other_domain(finished):
    jobs = plan_reruns(finished, "--forceall", "domain_arxiv")
    assert (len(jobs["post_train"]), len(jobs["fine_tune"])) == (5, 45)
    assert all("arxiv" in job for job in jobs["post_train"] + jobs["fine_tune"])


def test_the_record_in_dot_snakemake_decides_nothing(finished):
    shutil.rmtree(finished.directory / ".snakemake")
    assert finished.plan() == {}
    counts = count_computed(finished.plan(changes={"model": {"name": "other/model"}}))
    assert (counts["post_train"], counts["fine_tune"], counts["evaluate_untuned"]) == (20, 189, 9)


def test_comments_docstrings_and_formatting(finished):
    def edit(text):
        return text.replace('"""', '"""Reworded. ', 1).replace("\n\n\n", "\n\n# A comment.\n\n")

    with edit_file(finished.directory / "src/conceptlab/scoring/scorer.py", edit):
        assert finished.plan() == {}


def test_notes_beside_a_model_and_a_moved_model(finished, model_directory, tmp_path):
    moved = shutil.copytree(model_directory, tmp_path / "moved")
    (moved / "notes.txt").write_text("Trained on Monday.")
    (moved / "scores.json").write_text("{}")
    assert plan_reruns(finished, model={"name": str(moved)}) == {}
    append_text(moved / "config.json", " ")
    assert len(plan_reruns(finished, model={"name": str(moved)})["post_train"]) == 20


def test_the_dtype_in_code_or_config(finished):
    devices = finished.directory / "src/conceptlab/devices/selection.py"
    with edit_file(devices, lambda text: text.replace('"bfloat16" if', '"float16" if')):
        by_code = count_computed(finished.plan())
    by_config = count_computed(finished.plan(changes={"compute": {"dtype": "bfloat16"}}))
    for counts in (by_code, by_config):
        assert (counts["post_train"], counts["fine_tune"]) == (20, 189)
        assert "select_sentences" not in counts


def test_a_second_study_only_restores(finished):
    jobs = finished.plan("--profile", "slurm", changes={"study": "second"})
    assert count_computed(jobs) == {}
    assert (len(jobs["restore_post_train"]), len(jobs["restore_fine_tune"])) == (20, 189)


def test_a_forced_rule_runs_with_its_dependents(finished):
    counts = count_computed(finished.plan("--forcerun", "post_train"))
    assert (counts["post_train"], counts["fine_tune"]) == (20, 180)


def test_plan_counts_what_a_dry_run_does(finished):
    output = finished.run("--config", "fine_tuning.learning_rate=0.5", command="plan")
    rows = {line.split()[0]: line.split()[1:3] for line in output.splitlines() if line}
    assert rows["fine_tune"] == ["189", "0"]
    assert "post_train" not in rows
