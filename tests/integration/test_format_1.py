"""A study that commit fc69a1a made: it opens, it migrates, and its numbers are the reference."""

import shutil

import pandas as pd
import pytest

from conceptlab.files import hash_file, read_json
from helpers.recorded_studies import (
    assert_accept_trains_nothing,
    assert_opens_in_every_command,
    extract_study,
    run_conceptlab,
)
from helpers.studies import append_text, parse_jobs


@pytest.fixture
def directory(tmp_path):
    return extract_study(1, tmp_path)


def test_format_1_study_opens_in_every_command(directory):
    assert_opens_in_every_command(directory)


def test_accept_keeps_format_1_study_without_training(directory):
    assert_accept_trains_nothing(directory, "ebd682ecaaff")


def test_accept_skips_corrupt_results_and_changed_files(directory):
    append_text(directory / "data/science.txt", "One more sentence about science.\n")
    weights = directory / "results/old/adapters/comments/ntp/seed0/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    run_conceptlab(directory, "accept")
    jobs = parse_jobs(run_conceptlab(directory, "run", "--dry-run").stdout)
    assert jobs["post_train"] == ["domain=comments, variant=ntp, seed=0"]
    assert jobs["select_sentences"] == ["domain=science"]


def test_the_first_run_imports_format_1_results(directory):
    study = directory / "results/old"
    old = shutil.copytree(study, directory / "reference")
    target = "results/old/corpora/comments/sentences.parquet"
    assert "conceptlab accept" in run_conceptlab(directory, "run", target, "--cores", "2").stderr
    stored = {hash_file(path) for path in directory.glob("results/.store/entries/*/*format1*/*")}
    outputs = [p for p in old.rglob("*.*") if not p.name.endswith(".provenance.json")]
    assert {*map(hash_file, outputs)} <= stored


def test_format_1_rows_and_sets_still_give_their_losses_and_scores(directory):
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
