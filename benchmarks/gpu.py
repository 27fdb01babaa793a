"""Time the full study's jobs in NF4, on real text and a random model of Llama-3-8B's shape.

Each side runs in a process of its own. Start-up is reported apart from the jobs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import format_header, format_row

ROOT = Path(__file__).parents[1]
MODELS_PER_TASK, DOMAIN_COUNT = 21, 4
VARIANTS_PER_OBJECTIVE = {"ntp": 1, "augment": 2, "concept_loss": 2}
PHASES = ("train", "validate", "test")


def run_module(python: str, *arguments: Any) -> None:
    command = [python, "-m", *map(str, arguments)]
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


def format_tables(results: dict[str, Any]) -> str:
    ours, names = results["ours"], [name for name in results if name != "ours"]
    columns = [f"{name}, {unit}" for name in names for unit in ("s", "speed-up")]
    lines = [
        format_header(
            "Job", "Set-up, s", *(f"{p.title()}, s" for p in PHASES), "Total, s", "MFU", *columns
        )
    ]
    speedups: dict[str, list[float]] = {name: [] for name in names}
    for job, run in ours["jobs"].items():
        cells = []
        for name in names:
            baseline = results[name]["jobs"][job]
            seconds = sum(baseline[phase] for phase in PHASES)
            cells += [f"{seconds:.1f}", f"{seconds / run['total']:.2f}"]
            if job not in VARIANTS_PER_OBJECTIVE:
                speedups[name].append(seconds / run["total"])
        phases = [run["total"] - sum(run[p] for p in PHASES), *map(run.get, PHASES), run["total"]]
        mfu = f"{run['mfu']:.0%}" if run["mfu"] else ""
        lines.append(format_row(f"`{job}`", *(f"{each:.1f}" for each in phases), mfu, *cells))
    lines += ["", format_header("Side", "Start-up, s", "Peak memory, GB", "Fine-tuning speed-up")]
    for name, side in results.items():
        speedup = f"{statistics.geometric_mean(speedups[name]):.2f}" if speedups.get(name) else ""
        lines.append(format_row(name, f"{side['start_up']:.0f}", f"{side['peak_gb']:.1f}", speedup))
    totals = {job: run["total"] for job, run in ours["jobs"].items()}
    tasks = [seconds for job, seconds in totals.items() if job not in VARIANTS_PER_OBJECTIVE]
    fine_tuning = MODELS_PER_TASK * (sum(tasks) + max(tasks, default=0))
    post_training = DOMAIN_COUNT * sum(
        count * totals.get(job, 0) for job, count in VARIANTS_PER_OBJECTIVE.items()
    )
    lines.append(f"\n{ours['device']}; backend: {ours['backend']}. With one start-up each:")
    for title, seconds in (
        (f"{MODELS_PER_TASK * (len(tasks) + 1)} fine-tunes, the longest task twice", fine_tuning),
        ("20 post-trainings", post_training),
    ):
        lines.append(f"- {title}: {(ours['start_up'] + seconds) / 60:.1f} minutes")
    return "\n".join(lines)


def check_losses(results: dict[str, Any]) -> None:
    """Both sides start from the same model. Later steps drift apart in bf16."""
    for name, side in results.items():
        for job, run in side["jobs"].items():
            expected = results["ours"]["jobs"][job]["first_loss"]
            if job not in ("augment", "concept_loss"):  # the baselines weight their rows equally
                assert abs(run["first_loss"] / expected - 1) < 0.03, (name, job, run, expected)


def print_trainer_rows(data: Path, model: Path, is_tiny: bool) -> None:
    """`ConceptTrainer` beside `SFTTrainer`, each with a LoRA on unquantized weights."""
    sizes = [] if is_tiny else ["--scale", "16", "--baseline-batch", "4"]
    options = ["--only", "trainer", "--model", str(model), "--repeats", "1", *sizes]
    command = [sys.executable, "-m", "benchmarks", str(data.absolute()), *options]
    subprocess.run(command, cwd=ROOT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory of config/cpu.yaml")
    parser.add_argument(
        "--workload", type=Path, help="keep the tokenized inputs here, or reuse them"
    )
    parser.add_argument("--tiny", action="store_true", help="try the command without a GPU")
    parser.add_argument("--unsloth", metavar="PYTHON", help="an environment that has Unsloth")
    parser.add_argument("--no-trl", action="store_true", help="skip the TRL baseline")
    parser.add_argument("--gigabytes", type=float, help="limit our side's GPU memory")
    parser.add_argument("--only", nargs="+", default=[], help="tasks, objectives or trainer")
    args = parser.parse_args()
    os.environ.setdefault("RAYON_NUM_THREADS", "4")  # the full study's `compute.threads`
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        workload = (args.workload or directory / "workload").absolute()
        if not (workload / "jobs.json").exists():
            flags = ["--tiny"] * args.tiny
            run_module(
                sys.executable, "benchmarks.gpu_workload", args.data.absolute(), workload, *flags
            )
        model = directory / "model"
        run_module(
            sys.executable, "benchmarks.random_model", workload, model, *["--tiny"] * args.tiny
        )
        limit = ["--gigabytes", args.gigabytes] if args.gigabytes else []
        sides = {"ours": [sys.executable, "benchmarks.gpu_jobs", *limit]}
        if args.unsloth:
            sides["Unsloth"] = [args.unsloth, "benchmarks.gpu_baseline", "--unsloth"]
        if not args.no_trl:
            sides["TRL"] = [sys.executable, "benchmarks.gpu_baseline"]
        results = {}
        jobs = [job for job in args.only if job != "trainer"]
        for side, command in sides.items() if jobs or not args.only else ():
            run_module(*command, workload, model, directory / "result.json", *jobs)
            results[side] = json.loads((directory / "result.json").read_text())
        if results:
            print(format_tables(results), end="\n\n", flush=True)
        if "trainer" in args.only or not (args.only or args.no_trl):
            print_trainer_rows(args.data, model, args.tiny)
    check_losses(results)


if __name__ == "__main__":
    main()
