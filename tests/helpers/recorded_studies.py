"""The finished studies in tests/fixtures, which earlier releases recorded."""

import io
import re
import subprocess
import tarfile
from contextlib import chdir, redirect_stdout

import pandas as pd

from conceptlab.cli import main
from conceptlab.files import hash_file
from helpers.model_fixtures import ROOT
from helpers.processes import CONCEPTLAB_COMMAND, RUN_TIMEOUT_SECONDS, build_environment
from helpers.studies import count_computed, parse_jobs

STUDY = "results/old"
TUNED = f"{STUDY}/fine_tuned/reviews/comments/loss_dictionary/seed0"
# They hold `concept_ranking` or the verdict, whose earlier values are not today's.
REVISED_TABLES = {"verdict.csv", "tradeoffs.csv", "power.csv", "concept_ranking.csv"}
RANKING_RULES = {"sample_distractors", "score_concept_ranking"}
# Today's `sample_distractors` adds this row to dropped.csv.
UNMATCHED_TARGETS_ROW = re.compile(r".*,no partner in concept ranking,.*\n")


def extract_study(format_version, directory):
    with tarfile.open(ROOT / f"tests/fixtures/format{format_version}_study.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def run_conceptlab(directory, *arguments):
    process = subprocess.run(
        [*CONCEPTLAB_COMMAND, *arguments],
        cwd=directory,
        env=build_environment(ROOT / "src"),
        capture_output=True,
        text=True,
        timeout=RUN_TIMEOUT_SECONDS,
    )
    assert not process.returncode, process.stderr[-4000:]
    return process


def run_in_process(directory, *arguments):
    """Return the output of a command that loads a model, since this process has torch already."""
    with chdir(directory), redirect_stdout(io.StringIO()) as output:
        main(arguments)
    return output.getvalue()


def read_recorded_tables(directory):
    paths = (directory / STUDY / "tables").glob("*.csv")
    tables = {path.name: path.read_text() for path in paths if path.name not in REVISED_TABLES}
    assert len(tables) >= 16
    return tables


def assert_has_tables(table_directory, expected):
    actual = {name: (table_directory / name).read_text() for name in expected}
    actual["dropped.csv"] = UNMATCHED_TARGETS_ROW.sub("", actual["dropped.csv"])
    differing = {
        name: (actual[name], text) for name, text in expected.items() if actual[name] != text
    }
    assert not differing, differing


def assert_opens_in_every_command(directory):
    study, tables = directory / STUDY, read_recorded_tables(directory)
    status = run_conceptlab(directory, "status")
    assert status.stderr == ""
    assert re.search(r"^comments/ntp +# +# +#$", status.stdout, re.MULTILINE)
    assert "post_train" in run_conceptlab(directory, "plan").stdout
    assert "Nothing is unused" in run_conceptlab(directory, "gc").stdout
    run_conceptlab(directory, "tables")
    assert_has_tables(study / "partial", tables)
    run_in_process(directory, "export", TUNED, "exported")
    assert (directory / "exported/model.safetensors").exists()
    words = pd.read_csv(study / "tables/next_words.csv", index_col="variant")
    adapter = f"{STUDY}/adapters/comments/ntp/seed0"
    output = run_in_process(directory, "predict", "We propose a new", adapter)
    assert words["first"]["ntp"] in output
    row = pd.read_parquet(directory / TUNED / "predictions.parquet").iloc[0]
    output = run_in_process(directory, "classify", TUNED, "--text", row.texts[0])
    assert f",{row.most_probable}," in output


def assert_accept_trains_nothing(directory, fine_tuning_code):
    """Accept the study, run it, and archive it."""

    def hash_weights():
        return {path: hash_file(path) for path in (directory / STUDY).rglob("*.safetensors")}

    tables, weights = read_recorded_tables(directory), hash_weights()
    run_conceptlab(directory, "accept")
    output = run_conceptlab(directory, "run", "--verbose", "--cores", "2").stderr
    jobs = count_computed(parse_jobs(output))
    assert set(jobs) == {"find_overlaps", "find_dataset_overlaps", *RANKING_RULES}
    assert hash_weights() == weights
    assert_has_tables(directory / STUDY / "tables", tables)
    report = (directory / STUDY / "report.html").read_text()
    assert f"fine_tune: conceptlab 0.1.0, code {fine_tuning_code}" in report
    assert not any(f"{rule}: conceptlab" in report for rule in RANKING_RULES)
    assert "training included" in run_conceptlab(directory, "archive").stdout
