"""A sweep with every concept-level metric, and its archive."""

import json
import subprocess

import pandas as pd
import pytest

from helpers.archives import TABLES_COMMAND, assert_archive_rebuilds_tables
from helpers.harness_tasks import write_harness_tasks
from helpers.model_fixtures import read_example_lines, save_model
from helpers.studies import Checkout, append_text, count_computed

METRICS = ["concept_ranking", "substitute_ranking", "sentence_similarity", "benchmark_accuracy"]
RATE = "post_training.learning_rate"


@pytest.fixture(scope="module")
def study(tmp_path_factory, model_directory, tokenizer):
    other_model = save_model(tmp_path_factory.mktemp("other model"), tokenizer, seed=1)
    study = Checkout(
        tmp_path_factory.mktemp("sweep"),
        model_directory,
        domains=["news"],
        variants=["ntp", "loss_dictionary"],
        tasks=[],
        next_word_prompts=[],
        sentences={"test": 12},
        sweep={RATE: [0.001, 0.01], "model.name": [str(model_directory), str(other_model)]},
        verdict={"metrics": METRICS},
        evidence={
            "substitute_ranking": {"mine": "substitutes.jsonl"},
            "sentence_similarity": {"mine": "pairs.csv"},
            "benchmarks": {"tasks": ["choice"], "include_path": "harness", "limit": 12},
        },
    )
    data, lines = study.directory / "data", read_example_lines("science")
    write_harness_tasks(data / "harness", "data/reviews.csv")
    pd.DataFrame({"a": lines[:12], "b": lines[12:24], "score": range(12)}).to_csv(
        data / "pairs.csv"
    )
    target = {"pos": "NOUN", "substitutes": {"auto": 0.9, "machine": 0.2, "tree": 0}}
    rows = [
        target | {"text": f"{t} The car.", "start": len(t) + 5, "end": len(t) + 8}
        for t in lines[:12]
    ]
    (data / "substitutes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(study.directory / "cache"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        study.jobs = study.build()
        yield study


def test_points_share_their_upstream_jobs(study):
    counts = count_computed(study.jobs)
    assert (counts["select_sentences"], counts["find_nouns"], counts["build_sets"]) == (1, 1, 1)
    assert (counts["download_base_model"], counts["post_train"]) == (2, 8)
    assert counts["score_benchmark"] == 2 + 8
    assert study.plan() == {}


def test_one_table_and_figure_show_every_point_and_validation_chooses(study):
    table, verdict, selection = (
        pd.read_csv(study.results / f"tables/{name}.csv")
        for name in ("sweep", "verdict", "sweep_selection")
    )
    assert len(table) == 4 * len(METRICS)
    assert table[["change", "change:low", "p"]].notna().all(axis=None)
    best = selection.loc[selection.groupby(["model.name", "variant"]).validation_ranking.idxmax()]
    assert set(verdict.point) == set(best.query("variant != 'ntp'").point)
    ranking = verdict.query("metric == 'concept_ranking'")
    assert set(ranking.baseline_point) == set(best.query("variant == 'ntp'").point)
    # Without validation rows, no point of the baseline is better than the verdict's.
    others = verdict.query("metric != 'concept_ranking'").merge(table, on=["metric", "point"])
    assert len(others) == 2 * 3
    assert (others.change_x <= others.change_y).all()
    for point, rows in table.groupby("point"):
        own = pd.read_csv(study.results / f"sweep/{point}/tables/verdict.csv")
        assert list(own.change) == list(rows.change)
    assert (study.results / "figures/sweep.pdf").read_bytes().startswith(b"%PDF")


def test_a_new_point_runs_only_its_own_jobs_and_a_plain_study_none(study):
    jobs = study.plan(changes={"sweep": {RATE: [0.001, 0.01, 0.02]}})
    assert len(jobs["post_train"]) == 4
    assert all("learning_rate-0.02" in job for rule in count_computed(jobs) for job in jobs[rule])
    plain = study.copy_to(study.directory.parent / "plain")
    del plain.config["sweep"]
    assert count_computed(plain.plan()) == {}


def test_a_change_to_a_benchmarks_data_reruns_it(study, tmp_path):
    changed = study.copy_to(tmp_path)
    append_text(changed.directory / "data/reviews.csv", "A new review.,positive\n")
    expected = {"prepare_benchmark", "read_benchmark_texts", "find_overlaps", "score_benchmark"}
    assert set(count_computed(changed.plan())) == expected


def test_status_and_plan_cover_the_points(study):
    assert study.run(command="status").count(" news/loss_dictionary ") == 4
    assert "Seeds needed" in study.run(command="plan")


def test_an_archive_rebuilds_the_same_tables_elsewhere(study, tmp_path):
    assert "24 sentences of news" in assert_archive_rebuilds_tables(study, tmp_path, table_count=72)

    next(tmp_path.glob("test/results/test/sweep/*/corpora/news/sentences.parquet")).write_text("")
    process = subprocess.run(TABLES_COMMAND, cwd=tmp_path / "test", capture_output=True, text=True)
    assert "differs from the archived file" in process.stderr
