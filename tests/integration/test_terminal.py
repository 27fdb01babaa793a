"""What `conceptlab run` prints for the starter study, and how it stops."""

import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import pytest

from conceptlab.cli import main
from conceptlab.pipeline.job_log import is_alive
from helpers.model_fixtures import ROOT
from helpers.processes import CONCEPTLAB_COMMAND, RUN_TIMEOUT_SECONDS, build_environment
from helpers.studies import wait_until

ADAPTER = "adapters/comments/ntp/seed0"
PROGRESS_LINE = re.compile(r"\d:\d\d:\d\d +\d+/(\d+|\?)  (.*?)(?: \(about \d+ min left\))?")


class FinishedStudy(NamedTuple):
    directory: Path
    transcript: str


def start_run(directory, *arguments, forked_roles=("worker",)):
    return subprocess.Popen(
        [*CONCEPTLAB_COMMAND, "run", "--cores", "2", *arguments],
        cwd=directory,
        env=build_environment(ROOT / "src", roles=forked_roles),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_output(process, expected_status=0):
    try:
        output = process.communicate(timeout=RUN_TIMEOUT_SECONDS)[0]
    finally:
        process.kill()
    assert process.returncode == expected_status, output
    return output


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    directory = tmp_path_factory.mktemp("starter")
    main(["init", str(directory)])
    replace_text(directory / "conceptlab.yaml", "HuggingFaceTB/SmolLM2-135M", str(model_directory))
    return FinishedStudy(directory, read_output(start_run(directory)))


@pytest.fixture
def directory(finished, tmp_path):
    return shutil.copytree(finished.directory, tmp_path / "study")


def test_starter_transcript_is_short_and_ends_with_the_verdict(finished):
    lines = finished.transcript.splitlines()
    assert len(lines) < 60
    assert lines[-1] == "Report: results/demo/report.html"
    assert any(line.startswith("Verdict: ") for line in lines)
    results = finished.directory / "results/demo"
    for row in pd.read_csv(results / "tables/verdict.csv").itertuples():
        change = re.escape(f"{row.change:+.2f}")
        pattern = rf"{row.variant} +{row.metric} +{change}.* {row.verdict}"
        assert any(re.fullmatch(pattern, line) for line in lines), pattern

    changes = [match[2] for match in map(PROGRESS_LINE.fullmatch, lines) if match]
    loss = pd.read_parquet(results / ADAPTER / "curve.parquet").train_loss.iloc[-1]
    assert any(
        c.startswith(f"post_train comments/ntp/seed0 done, loss {loss:.3f}") for c in changes
    )
    trainings = [change for change in changes if change.endswith("tokens/s")]
    assert len(trainings) == len([*results.rglob("curve.parquet")])
    assert f"Finished {len([*results.rglob('*.provenance.json')])} jobs" in finished.transcript
    (log,) = finished.directory.glob(".snakemake/log/*.run.log")
    assert "rule find_overlaps:" in log.read_text()
    assert "rule post_train:" in log.read_text()


def test_finished_study_prints_its_verdict_again(finished, directory):
    output = read_output(start_run(directory))
    first_line, _, results = output.partition("\n")
    assert first_line.startswith("Nothing to be done")
    assert "Verdict: " in results
    assert finished.transcript.endswith(results)


def test_job_that_fails_in_both_passes_is_reported_once(directory):
    replace_text(directory / "conceptlab.yaml", "label_column: label", "label_column: lable")
    output = read_output(start_run(directory), 1)
    assert output.count("there is no column 'lable'. Did you mean 'label'?") == 1
    assert "Log: results/demo/logs/prepare_task/reviews.log" in output
    assert not re.search("Traceback|run_job.py|Verdict", output)


def test_snakemake_ends_with_a_killed_run(directory):
    process = start_run(directory, "--forceall")
    try:
        wait_until(lambda: any(directory.glob("results/demo/.runs/*")), interval=0.2)
        descendants = psutil.Process(process.pid).children()
    finally:
        process.kill()
        read_output(process, -signal.SIGKILL)
    assert descendants
    wait_until(lambda: not any(is_alive(each.pid) for each in descendants), timeout=10)


def test_sigterm_saves_a_checkpoint_and_leaves_no_process_or_lock(directory):
    settings = ["post_training.epochs=100000", "post_training.validate_every=1000000"]
    arguments = [f"results/demo/{ADAPTER}/adapter_model.safetensors", "--config", *settings]
    results, process = directory / "results/demo", start_run(directory, *arguments, forked_roles=())
    metrics = results / "live" / ADAPTER / "metrics.jsonl"

    def is_training():
        assert process.poll() is None, process.stdout.read()
        return metrics.exists() and '"steps": 200000' in metrics.read_text()

    try:
        wait_until(is_training, interval=0.2)
        assert "Directory cannot be locked" in read_output(start_run(directory, *arguments), 1)
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert not [*results.glob("resume/**/*.pt")]
    finally:
        process.terminate()
        output = read_output(process, 128 + signal.SIGTERM)
    assert "Stopping." in output
    assert "0 failed, 1 left" in output
    assert [*results.glob("resume/**/*.pt")]
    assert not [*directory.glob(".snakemake/locks/*")]
    assert len(descendants) >= 3  # Snakemake, the job and its worker
    wait_until(lambda: not any(is_alive(each.pid) for each in descendants), timeout=30)
