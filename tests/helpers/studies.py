"""Small studies on a tiny model, run through the real Snakemake."""

import copy
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from snakemake.utils import update_config

import conceptlab
from helpers.model_fixtures import ROOT, read_example_lines
from helpers.processes import (
    ALL_ROLES,
    CONCEPTLAB_COMMAND,
    RUN_TIMEOUT_SECONDS,
    build_environment,
    kill_process_group,
    wait_for_output,
)

PROJECT = ["Snakefile", "config", "envs", "examples", "profiles", "slurm", "src", "workflow"]
FULL = yaml.safe_load((ROOT / "config/config.yaml").read_text())
SMALL_GRID = {"domains": ["arxiv", "news"], "variants": ["ntp", "loss_context"], "tasks": ["snli"]}
ONE_MODEL = {"domains": ["news"], "variants": ["loss_context"], "tasks": ["snli"]}
TASK = {
    "files": {"train": "reviews.csv"},
    "columns": ["text"],
    "label_column": "label",
    "labels": ["negative", "positive"],
    "values": None,
    "group_column": None,
}
# Appended to execution/job.py, which is in no key. A job loads its script after its first checks.
BLOCKING_CODE = """
import time
from pathlib import Path


def load_script(path, load_script=load_script):
    while Path("block_jobs").exists():
        Path("blocked_job").touch()
        time.sleep(0.02)
    return load_script(path)
"""


class Checkout:
    """A copy of the project with data for the full grid, so that tests may edit either.

    Its processes are forked from the servers of `server_group`, or with None start anew. Builds,
    plans and copies use three groups, so that comparisons between them cross hash seeds.
    """

    server_group = "original"

    def __init__(self, directory, model_directory, **changes):
        self.directory, self.results = directory, directory / "results" / "test"
        (directory / "data").mkdir(parents=True)
        for name in PROJECT:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, directory / name
            )
        shutil.copy(ROOT / "examples/tasks/reviews.csv", directory / "data")
        lines = read_example_lines("comments") + read_example_lines("science")
        random.Random(0).shuffle(lines)
        for index, domain in enumerate(FULL["domains"]):
            self._write_domain(domain, lines[index::3])
        self.config = {
            "study": "test",
            "parts": ["ncp"],
            "model": {"name": str(model_directory)},
            "quantization": "none",
            "roles": {"context": "file"},
            "sentences": {"train": 9, "validation": 3, "test": 3},
            "sets": {"max_members": 3},
            "post_training": {"epochs": 1, "batch_size": 3, "learning_rate": 0.01},
            "fine_tuning": {"steps": 2, "batch_size": 2, "learning_rate": 0.01},
            "task_rows": {"validation": 2, "test": 4},
            "compute": {"threads": 1, "gpu": False},
            "catalog": {
                "corpora": {domain: {"files": [f"{domain}.txt"]} for domain in FULL["domains"]},
                "sources": {"file": {"path": "{domain}.jsonl"}},
                "tasks": {task: dict(TASK) for task in FULL["tasks"]},
            },
        }
        update_config(self.config, changes)

    def _write_domain(self, domain, lines):
        (self.directory / "data" / f"{domain}.txt").write_text("\n".join(lines))
        targets = conceptlab.find_targets(lines)
        sets = targets.assign(substitutes=[["thing", f"{word} part"] for word in targets.lemma])
        sets.to_json(self.directory / "data" / f"{domain}.jsonl", orient="records", lines=True)

    def write_config(self, changes=None):
        config = json.loads(json.dumps(self.config))
        update_config(config, changes or {})
        (self.directory / "test.yaml").write_text(yaml.safe_dump(config))

    def start(
        self,
        *arguments,
        command=None,
        changes=None,
        prefix=(),
        use_config=True,
        server_group=None,
        forked_roles=("client", "worker"),
        **options,
    ):
        """Start Snakemake, or the `conceptlab` command that is named.

        By default the controller is not forked, so that it is the process that a test signals.
        """
        self.write_config(changes)
        program = [*CONCEPTLAB_COMMAND, command] if command else [sys.executable, "-m", "snakemake"]
        group = self.server_group and (server_group or self.server_group)
        return subprocess.Popen(
            [
                *prefix,
                *program,
                *(["--configfile", "test.yaml", "--nocolor"] if use_config else []),
                *arguments,
            ],
            cwd=self.directory,
            env=build_environment(self.directory / "src", group, forked_roles),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )

    def run(self, *arguments, fails=False, timeout=RUN_TIMEOUT_SECONDS, **options):
        process = self.start(*arguments, **{"forked_roles": ALL_ROLES} | options)
        output = wait_for_output(process, timeout)
        assert bool(process.returncode) == fails, output[-6000:]
        return output

    def plan(self, *targets, changes=None):
        """Return the wildcards of a dry run's jobs, by rule."""
        return parse_jobs(self.run("--dry-run", *targets, changes=changes, server_group="plan"))

    def build(self, *targets, **options):
        """Run on two cores, and return the wildcards of the jobs, by rule."""
        return parse_jobs(self.run(*targets, "--cores", "2", **options))

    def read_tables(self):
        return {path.name: path.read_text() for path in (self.results / "tables").glob("*.csv")}

    def read_log(self, name):
        return (self.results / "logs" / f"{name}.log").read_text()

    def read_provenance(self, pattern="**"):
        paths = sorted(self.results.glob(f"{pattern}/*.provenance.json"))
        return [json.loads(path.read_text()) for path in paths]

    def copy_to(self, directory):
        """Return a copy in `directory`, as `cp -r` makes it: without hard links or old times."""
        shutil.copytree(self.directory, directory, copy_function=shutil.copy, dirs_exist_ok=True)
        duplicate = copy.deepcopy(self)
        duplicate.directory, duplicate.results = (
            directory,
            directory / "results" / self.results.name,
        )
        duplicate.server_group = self.server_group and "copy"
        return duplicate

    def delete_result(self, name):
        """Delete a result directory together with its store entries."""
        for record in self.read_provenance(name):
            for entry in self.results.parent.glob(f".store/entries/*/*-{record['key']}"):
                shutil.rmtree(entry)
        shutil.rmtree(self.results / name)

    def kill_when(self, condition, *arguments, **options):
        """Start a run, and kill its process group once `condition` holds."""
        controller = self.start(*arguments, "--cores", "2", **options)
        threading.Thread(target=controller.stdout.read, daemon=True).start()
        try:
            wait_until(lambda: condition() or controller.poll() is not None)
        finally:
            kill_process_group(controller)
            controller.wait()

    @contextmanager
    def start_blocked(self, *arguments, **options):
        """Yield a run's controller while its first computed job waits to run its script."""
        append_text(self.directory / "src/conceptlab/execution/job.py", BLOCKING_CODE)
        (self.directory / "block_jobs").touch()
        controller, marker = self.start(*arguments, **options), self.directory / "blocked_job"
        try:
            wait_until(lambda: marker.exists() or controller.poll() is not None)
            assert marker.exists(), wait_for_output(controller)[-6000:]
            yield controller
        finally:
            (self.directory / "block_jobs").unlink()


def read_files(directory):
    """Return the files under `directory` by relative path. An exiting worker still writes logs."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".log")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def parse_jobs(output):
    jobs = {}
    for rule, body in re.findall(r"^ *(?:local)?rule (.+):\n((?: {4}.*\n)+)", output, re.MULTILINE):
        wildcards = re.search(r"wildcards: (.*)", body)
        jobs.setdefault(rule, []).append(wildcards[1] if wildcards else "")
    return jobs


def count_computed(jobs):
    """Return the job counts by rule, without restored results, tables, figures and reports."""
    ignored = ("restore_", "tabulate_", "plot_", "write_", "all")
    return {rule: len(each) for rule, each in jobs.items() if not rule.startswith(ignored)}


def wait_until(condition, timeout=300, interval=0.02):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Condition not met within timeout={timeout}s."
        time.sleep(interval)
    return result


def append_text(path: Path, text):
    path.write_text(path.read_text() + text)
