"""The finished studies in tests/fixtures, which earlier releases recorded."""

import os
import re
import subprocess
import sys
import tarfile

import pandas as pd

from conceptlab.files import hash_file
from helpers.model_fixtures import ROOT
from helpers.studies import count_computed, parse_jobs

STUDY = "results/old"
TUNED = f"{STUDY}/fine_tuned/reviews/comments/loss_dictionary/seed0"
# They hold `concept_ranking` or the verdict, whose earlier values are not today's.
REVISED_TABLES = {"verdict.csv", "tradeoffs.csv", "power.csv", "concept_ranking.csv"}
RANKING_RULES = {"sample_distractors", "score_concept_ranking"}


def extract_study(format_version, directory):
    with tarfile.open(ROOT / f"tests/fixtures/format{format_version}_study.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def run_conceptlab(directory, *arguments):
    command = [sys.executable, "-c", "from conceptlab.cli import main; main()", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert not process.returncode, process.stderr[-4000:]
    return process


def read_recorded_tables(directory):
    paths = (directory / STUDY / "tables").glob("*.csv")
    tables = {path.name: path.read_text() for path in paths if path.name not in REVISED_TABLES}
    assert len(tables) >= 16
    return tables


def assert_has_tables(table_directory, expected):
    assert {name: (table_directory / name).read_text() for name in expected} == expected


def assert_opens_in_every_command(directory):
    study, tables = directory / STUDY, read_recorded_tables(directory)
    status = run_conceptlab(directory, "status")
    assert status.stderr == ""
    assert re.search(r"^comments/ntp +# +# +#$", status.stdout, re.MULTILINE)
    assert "post_train" in run_conceptlab(directory, "plan").stdout
    assert "Nothing is unused" in run_conceptlab(directory, "gc").stdout
    run_conceptlab(directory, "tables")
    assert_has_tables(study / "partial", tables)
    run_conceptlab(directory, "export", TUNED, "exported")
    assert (directory / "exported/model.safetensors").exists()
    words = pd.read_csv(study / "tables/next_words.csv", index_col="variant")
    adapter = f"{STUDY}/adapters/comments/ntp/seed0"
    output = run_conceptlab(directory, "predict", "We propose a new", adapter).stdout
    assert words["first"]["ntp"] in output
    row = pd.read_parquet(directory / TUNED / "predictions.parquet").iloc[0]
    output = run_conceptlab(directory, "classify", TUNED, "--text", row.texts[0]).stdout
    assert f",{row.most_probable}," in output


def assert_accept_trains_nothing(directory, fine_tuning_code):
    """Accept the study, run it, and archive it."""

    def hash_weights():
        return {path: hash_file(path) for path in (directory / STUDY).rglob("*.safetensors")}

    tables, weights = read_recorded_tables(directory), hash_weights()
    run_conceptlab(directory, "accept")
    jobs = count_computed(parse_jobs(run_conceptlab(directory, "run", "--cores", "2").stderr))
    assert set(jobs) == {"find_overlaps", "find_dataset_overlaps", *RANKING_RULES}
    assert hash_weights() == weights
    assert_has_tables(directory / STUDY / "tables", tables)
    report = (directory / STUDY / "report.html").read_text()
    assert f"fine_tune: conceptlab 0.1.0, code {fine_tuning_code}" in report
    assert not any(f"{rule}: conceptlab" in report for rule in RANKING_RULES)
    assert "training included" in run_conceptlab(directory, "archive").stdout
