"""A study that commit fc69a1a made: it opens, it migrates, and its numbers are the reference."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from conceptlab.files import hash_file, read_json
from helpers.model_fixtures import ROOT
from helpers.studies import append_text, count_computed, parse_jobs

FIXTURE = ROOT / "tests/fixtures/format1_study.tar.xz"
TUNED = "results/old/fine_tuned/reviews/comments/loss_dictionary/seed0"


@pytest.fixture
def directory(tmp_path):
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def run_conceptlab(directory, *arguments):
    command = [sys.executable, "-c", "from conceptlab.cli import main; main()", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert not process.returncode, process.stderr[-4000:]
    return process


def read_tables(directory):
    """Return format 1's tables, but for the verdict, which now has another metric and procedure."""
    with tarfile.open(FIXTURE) as archive:
        names = [Path(name).name for name in archive.getnames() if re.search(r"tables/.*csv", name)]
    assert len(names) == 17
    return {name: (directory / name).read_text() for name in names if name != "verdict.csv"}


def test_it_opens_in_every_command(directory):
    status = run_conceptlab(directory, "status")
    assert status.stderr == ""
    assert re.search(r"^comments/ntp +# +# +#$", status.stdout, re.MULTILINE)
    run_conceptlab(directory, "tables")
    study = directory / "results/old"
    assert read_tables(study / "partial") == read_tables(study / "tables")
    run_conceptlab(directory, "export", TUNED, "exported")
    assert (directory / "exported/model.safetensors").exists()
    words = pd.read_csv(study / "tables/next_words.csv", index_col="variant")
    adapter = "results/old/adapters/comments/ntp/seed0"
    assert (
        words["first"]["ntp"]
        in run_conceptlab(directory, "predict", "We propose a new", adapter).stdout
    )
    row = pd.read_parquet(directory / TUNED / "predictions.parquet").iloc[0]
    output = run_conceptlab(directory, "classify", TUNED, "--text", row.texts[0]).stdout
    assert f",{row.most_probable}," in output


def test_accept_keeps_it_without_training(directory):
    tables = read_tables(directory / "results/old/tables")
    run_conceptlab(directory, "accept")
    jobs = count_computed(parse_jobs(run_conceptlab(directory, "run", "--cores", "2").stderr))
    assert set(jobs) == {"find_overlaps", "sample_distractors", "score_concept_ranking"}
    assert read_tables(directory / "results/old/tables") == tables
    assert (
        "fine_tune: conceptlab 0.1.0, code ebd682ecaaff"
        in (directory / "results/old/report.html").read_text()
    )


def test_accept_skips_corrupt_results_and_changed_files(directory):
    append_text(directory / "data/science.txt", "One more sentence about science.\n")
    weights = directory / "results/old/adapters/comments/ntp/seed0/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    run_conceptlab(directory, "accept")
    jobs = parse_jobs(run_conceptlab(directory, "run", "--dry-run").stdout)
    assert jobs["post_train"] == ["domain=comments, variant=ntp, seed=0"]
    assert jobs["select_sentences"] == ["domain=science"]


def test_the_first_run_imports_it(directory):
    study = directory / "results/old"
    old = shutil.copytree(study, directory / "reference")
    target = "results/old/corpora/comments/sentences.parquet"
    assert "conceptlab accept" in run_conceptlab(directory, "run", target, "--cores", "2").stderr
    stored = {hash_file(path) for path in directory.glob("results/.store/entries/*/*format1*/*")}
    outputs = [p for p in old.rglob("*.*") if not p.name.endswith(".provenance.json")]
    assert {*map(hash_file, outputs)} <= stored


def test_its_rows_and_sets_still_give_its_losses_and_scores(directory):
    study = directory / "results/old"
    old = shutil.copytree(study, directory / "reference")
    run_conceptlab(directory, "accept")
    rules = [
        *("post_train", "score_perplexity", "score_similarity", "compare_next_words", "fine_tune"),
        *("evaluate_untuned", "train_concepts", "classify_with_concepts", "classify_with_words"),
        *("classify_with_tfidf", "train_probes"),
    ]
    run_conceptlab(directory, "run", "--cores", "2", "--forcerun", *rules)
    for path in study.rglob("*.provenance.json"):
        record = read_json(path)
        assert record["rule"] not in rules or "accepted" not in record
    for path in old.rglob("*.parquet"):
        actual, expected = (pd.read_parquet(root / path.relative_to(old)) for root in (study, old))
        pd.testing.assert_frame_equal(
            actual, expected, check_like=True, atol=1e-4, rtol=1e-5, obj=str(path)
        )
