"""A fine-tuning grid from a cold start, a job on each core: Snakemake against TRL scripts."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks import inputs
from benchmarks.fine_tuning import (
    assert_agreement,
    get_pretuned_model,
    get_row_counts,
    load_task,
)
from benchmarks.harness import Comparison, Run, Work
from benchmarks.post_training import list_losses
from conceptlab.config.data import TaskRows

CORES = len(os.sched_getaffinity(0))
TASKS = ["snli", "hate_speech"]
SEEDS = [0, 1]
JOBS = [(task, seed) for task in TASKS for seed in SEEDS]


def run_module(*command: Any, **options: Any) -> None:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, "-m", *map(str, command)],
        env=environment,
        capture_output=True,
        text=True,
        **options,
    )
    assert not process.returncode, process.stderr[-4000:]


def run_with_memory_sampling(work: Callable[[Path], Any]) -> Run:
    """The peak is the machine's memory in use, since workers leave the process tree."""
    before, done, samples = psutil.virtual_memory().available, threading.Event(), []

    def sample_memory() -> None:
        while not done.wait(0.2):
            samples.append(before - psutil.virtual_memory().available)

    threading.Thread(target=sample_memory, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = Run(work(Path(directory)), time.perf_counter() - start_time, max(samples))
    done.set()
    return run


def run_snakemake(args: Namespace, model: str, directory: Path) -> list[Any]:
    config = {
        "data_dir": str(args.data.absolute()),
        "data_seed": args.seed,
        "model": {"name": model},
        "tasks": TASKS,
        "seeds": SEEDS,
        "fine_tuning": {"steps": args.scale},
        "task_rows": {**TaskRows().model_dump(), **get_row_counts(args.scale)},
    }
    (directory / "grid.json").write_text(json.dumps(config))
    jobs = [directory / f"results/cpu/fine_tuned/{task}/base/seed{seed}" for task, seed in JOBS]
    run_module(
        *("snakemake", *(job.relative_to(directory) / "metrics.json" for job in jobs)),
        *("--cores", CORES, "--snakefile", inputs.ROOT / "Snakefile"),
        *("--configfile", inputs.ROOT / "config/cpu.yaml", "grid.json"),
        cwd=directory,
    )
    return [
        (
            list_losses(pd.read_parquet(job / "curve.parquet").to_dict("records")),
            list(pd.read_parquet(job / "predictions.parquet").answer),
        )
        for job in jobs
    ]


def run_scripts(jobs: Sequence[dict[str, Any]], directory: Path) -> list[Any]:
    def run_script(index: int) -> Any:
        path = directory / f"{index}.json"
        path.write_text(json.dumps(jobs[index]))
        run_module("benchmarks.baselines", path, cwd=inputs.ROOT)
        return json.loads(path.with_suffix(".out").read_text())[0]

    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(run_script, range(len(jobs))))


def compare_grid(args: Namespace) -> Iterator[Comparison]:
    model = get_pretuned_model(args)
    jobs = [
        load_task(args, task).describe_job(model, seed, args.baseline_batch) for task, seed in JOBS
    ]

    def create_side(work: Callable[[Path], Any]) -> Callable[[], Work]:
        return lambda: partial(run_with_memory_sampling, work)

    def check_results(ours: Any, baseline: Any) -> None:
        for pair in zip(ours, baseline, strict=True):
            assert_agreement(*pair)

    sides = map(create_side, [partial(run_snakemake, args, model), partial(run_scripts, jobs)])
    data = f"{len(JOBS)} models of `{'` and `'.join(TASKS)}`"
    yield Comparison("The grid, with start-up", data, "A TRL script a model", *sides, check_results)
