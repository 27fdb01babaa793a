"""The progress, the views and the summary of `conceptlab run`, from events and job files."""

import io
import json
import os
import socket

import pytest
from rich.console import Console

from conceptlab.cli import main
from conceptlab.cli.monitor import summary, supervisor
from conceptlab.cli.monitor.line_view import MAX_SILENCE_SECONDS, LineView
from conceptlab.cli.monitor.live_view import render_run
from conceptlab.cli.monitor.progress import RunProgress
from conceptlab.pipeline import events
from conceptlab.pipeline.job_log import read_file_version, read_log_messages

TIMESTAMP = "2027-01-01 12:00:00,123"
HEADER = f"Started key=k host={socket.gethostname()} pid={os.getpid()}\n"
TRACEBACK = (
    'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n    ^^^\n'
    "KeyError: 1\n\nDuring handling of the above exception, another exception occurred:\n\n"
    'Traceback (most recent call last):\n  File "b.py", line 2, in g\n    h()\n'
    "RuntimeError: no memory\nTried 2 GB"
)


class SimulatedRun(RunProgress):
    """A job's id is its stage, a space and a number."""

    def __init__(self, directory, *job_ids, is_main_pass=True):
        super().__init__()
        self.directory = directory
        self.schedule_jobs(*job_ids, is_main_pass=is_main_pass)

    def schedule_jobs(self, *job_ids, is_main_pass=True):
        jobs = [
            events.JobDescription(
                id=job_id,
                name=job_id,
                stage=job_id.split()[0],
                key="k",
                log=self.directory / f"{job_id}.log",
                live_directory=self.directory / job_id if job_id.startswith("train") else None,
                estimated_seconds=100,
            )
            for job_id in job_ids
        ]
        self.apply_event(events.JobsScheduled(study="demo", jobs=jobs, is_main_pass=is_main_pass))

    def submit_jobs(self, *job_ids):
        for job_id in job_ids:
            version = read_file_version(self.jobs[job_id].description.log)
            self.apply_event(events.JobSubmitted(job_id=job_id, log_version=version))

    def write_log(self, job_id, text=""):
        self.jobs[job_id].description.log.write_text(HEADER + text)
        self.poll_jobs()

    def write_step(self, job_id, step):
        (self.directory / job_id).mkdir(exist_ok=True)
        row = {"step": step, "steps": 100, "train_loss": 2.5, "tokens_per_second": 1234.5}
        with (self.directory / job_id / "metrics.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
        self.poll_jobs()

    def fail_job(self, job_id, message):
        self.submit_jobs(job_id)
        self.write_log(job_id, f"{TIMESTAMP} Error: {message}\n\nFailed.\n")
        self.apply_event(events.JobsFailed(job_ids=[job_id]))

    def finish_job(self, job_id):
        self.write_log(job_id, "\nFinished.\n")
        self.apply_event(events.JobFinished(job_id=job_id))

    def get_states(self):
        return [job.state for job in self.jobs.values()]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def render_lines(run, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(render_run(run, height))
    return console.file.getvalue().splitlines()


def test_event_survives_text_before_it_and_control_characters_in_it():
    event = events.Notice(text=f"a\n{events.SEPARATOR}ü")
    assert events.parse_line(f"partial{events.format_event(event)}") == ("partial", event)
    line = f"plain {events.SEPARATOR} text\n"
    assert events.parse_line(line) == (line, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{TIMESTAMP} Error: one\n  - two\n\nFailed.\nlater output\n", "one\n  - two"),
        (f"{TIMESTAMP} Error:\n{TRACEBACK}\n\nFailed.\n", "RuntimeError: no memory\nTried 2 GB"),
        ("Error: the worker was killed\n\nFailed.\n", "the worker was killed"),
        (f"50%|##  |{TIMESTAMP} Error: bad\n{TIMESTAMP} Error: bad\n", "bad"),
        (f"{TIMESTAMP} Warning: retrying after OSError: busy\n", ""),
    ],
)
def test_log_gives_the_error_message(tmp_path, text, expected):
    (tmp_path / "job.log").write_text(HEADER + text)
    assert read_log_messages(tmp_path / "job.log").error == expected


def test_log_of_an_earlier_run_is_ignored(tmp_path):
    run = SimulatedRun(tmp_path, "score 0")
    run.write_log("score 0", f"{TIMESTAMP} Error: old\n\nFailed.\n")
    run.submit_jobs("score 0")
    run.poll_jobs()
    assert run.get_states() == ["queued"]
    run.apply_event(events.JobsFailed(job_ids=["score 0"], executor_message="sbatch refused"))
    assert summary.describe_failures(run) == ["score 0 failed:\n  sbatch refused"]


def test_failed_group_blames_only_the_member_that_was_running(tmp_path):
    job_ids = ["score 0", "score 1", "score 2"]
    run = SimulatedRun(tmp_path, *job_ids)
    run.submit_jobs(*job_ids)
    run.write_log("score 0", "\nFinished.\n")
    run.write_log("score 1", "Error: the worker was killed\n")
    message, logs = "SLURM-job '7' failed, SLURM status is: 'TIMEOUT'.", [tmp_path / "7.log"]
    run.apply_event(
        events.JobsFailed(job_ids=job_ids, executor_message=message, executor_logs=logs)
    )
    assert run.get_states() == ["done", "failed", "waiting"]
    assert summary.describe_failures(run) == [
        "score 1 failed:\n  the worker was killed\n  SLURM's status is TIMEOUT.\n"
        "  Log: score 1.log\n  Log: 7.log"
    ]
    run.submit_jobs(*job_ids)
    assert run.get_states() == ["done", "queued", "queued"]
    run.finish_job("score 1")
    assert not run.failures


def test_first_pass_failure_outlasts_a_later_success(tmp_path):
    run = SimulatedRun(tmp_path, "prepare 0", is_main_pass=False)
    run.fail_job("prepare 0", "no network")
    run.schedule_jobs("prepare 0", "score 0")
    run.submit_jobs("prepare 0")
    run.finish_job("prepare 0")
    assert "no network" in summary.describe_failures(run)[0]


def test_shared_message_is_printed_once(tmp_path):
    run = SimulatedRun(tmp_path, *(f"score {index}" for index in range(8)))
    for job_id in run.jobs:
        run.fail_job(job_id, "no such model")
    (paragraph,) = summary.describe_failures(run)
    assert paragraph.startswith("score 0 and 7 more failed:\n  no such model\n  Log: score 0")
    assert paragraph.count("Log: ") == summary.MAX_LISTED_JOBS


def test_jobs_that_a_stop_ends_are_not_failures(tmp_path):
    run = SimulatedRun(tmp_path, "score 0")
    run.is_stopping = True
    run.fail_job("score 0", "the worker was killed")
    assert summary.describe_failures(run) == []


def test_warning_of_several_jobs_is_shown_once(tmp_path):
    run = SimulatedRun(tmp_path, "score 0", "score 1")
    run.submit_jobs(*run.jobs)
    run.write_log("score 0", f"{TIMESTAMP} Warning: Running uncompiled\n{TIMESTAMP} Loading\n")
    assert run.pop_notices() == ["Warning: Running uncompiled"]
    run.write_log("score 1", f"{TIMESTAMP} Warning: Running uncompiled\n")
    assert run.pop_notices() == []


def test_time_left_follows_the_measured_steps_and_the_concurrency(tmp_path):
    run = SimulatedRun(tmp_path, "train 0", "train 1", "train 2", "score 0")
    assert run.estimate_seconds_left() == 400
    run.submit_jobs("train 0", "train 1")
    run.write_log("train 0")
    run.write_log("train 1")
    for seconds, step in ((30, 10), (50, 20)):  # 10 s of start-up, and 2 s for each step
        run.advance_time(seconds)
        run.write_step("train 0", step)
    assert run.estimate_seconds_left() == pytest.approx((160 + 160 + 210 + 100) / 2)


def test_line_view_prints_each_change(tmp_path, capsys):
    run, view = SimulatedRun(tmp_path, "train 0", "score 0", "score 1", "plot 0"), LineView()
    view.show_progress(run)
    run.submit_jobs("train 0", "score 0", "score 1")
    run.write_log("train 0")
    run.write_step("train 0", 10)
    run.advance_time(MAX_SILENCE_SECONDS)
    view.show_progress(run)
    for job_id in ("train 0", "score 0", "score 1"):
        run.finish_job(job_id)
        view.show_progress(run)
    run.fail_job("plot 0", "bad")
    view.show_progress(run)
    assert [line.partition(" (about")[0] for line in capsys.readouterr().err.splitlines()] == [
        "0:00:00     0/4  study demo: 4 jobs planned",
        "0:05:00     0/4  train 0 running, step 10/100, loss 2.500, 1,234 tokens/s",
        "0:05:00     1/4  train 0 done, loss 2.500, 1,234 tokens/s",
        "0:05:00     3/4  score: 2 jobs done",
        "0:05:00     3/4  plot 0 failed",
    ]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (60, 10), (200, 100)])
def test_live_view_fits_the_terminal_and_shows_running_jobs(tmp_path, width, height):
    trainings = [f"train [red]{'long' * 15}{index}" for index in range(32)]
    run = SimulatedRun(tmp_path, *(f"stage{index} 0" for index in range(30)), *trainings)
    run.submit_jobs(*trainings)
    for job_id in trainings:
        run.write_log(job_id)
    run.write_step(trainings[0], 10)
    lines = render_lines(run, width, height)
    assert len(lines) < height
    assert lines[0].startswith("Study demo   0/62 jobs done")
    assert any(line.startswith("train ") and "32 running" in line for line in lines)
    (line,) = [line for line in lines if "step 10/100  loss 2.500  1,234 tokens/s" in line]
    assert line.startswith("train [r")


def test_sweep_verdict_names_each_point_and_leaves_missing_values_empty(tmp_path):
    (tmp_path / "verdict.csv").write_text(
        "metric,variant,verdict,change,change:low,change:high,unit,p,point\n"
        "ranking,b,better,3.004,1,5,points,0.01,rate-1\n"
        "ranking,a,diverged,,,,points,,rate-2\n"
        "perplexity,b,worse,0.5,0.25,0.75,%,0.01,rate-1\n"
    )
    lines = summary.format_verdict(tmp_path / "verdict.csv").splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "b at rate-1 ranking +3.00 points [+1.00, +5.00] better",
        "b at rate-1 perplexity +0.50% [+0.25, +0.75] worse",
        "a at rate-2 ranking diverged",
    ]


class SnakemakeStartedError(Exception):
    pass


@pytest.mark.parametrize(
    ("arguments", "is_supervised"),
    [
        (["--cores", "2"], True),
        (["--cores", "2", "--quiet"], True),
        (["--report", "r.html", "--report-after-run"], True),
        *(([option], False) for option in ("--verbose", "-n", "--unlock", "--dag", "--lint")),
        (["--report", "r.html"], False),
        (["--no-such-option"], False),
    ],
)
def test_only_an_executing_run_is_supervised(monkeypatch, arguments, is_supervised):
    def start_snakemake(_, command):
        assert "--verbose" not in command  # Snakemake's own would add its debugging output
        raise SnakemakeStartedError

    monkeypatch.setattr(os, "execv", start_snakemake)
    monkeypatch.setattr(supervisor, "supervise_run", lambda *_, **__: 7)
    with pytest.raises(SystemExit if is_supervised else SnakemakeStartedError):
        main(["run", *arguments])
