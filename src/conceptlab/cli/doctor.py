"""`conceptlab doctor`."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import typer

from conceptlab.cli.planning import build_snakemake_arguments, plan_workflow
from conceptlab.files import read_json

MAX_LOG_LINES = 15


class Check(NamedTuple):
    name: str
    has_passed: bool
    text: str
    """What was found or, after a failure, its cause and remedy."""


def check_machine(context: typer.Context) -> None:
    """Check this machine, or with --profile slurm a GPU node, with the study's own model.

    It downloads the model, and trains, resumes and scores a few steps at the largest pack. It takes
    the arguments of the run that it is about, and needs none of the study's data.
    """
    has_failed = False
    for checks in (_check_site(context.args), _check_node(context.args)):
        for name, has_passed, text in checks:
            label = f"{'ok' if has_passed else 'FAILED':<7}{name:<12}"
            print(fill(text, 100, initial_indent=label, subsequent_indent=" " * len(label)))
            sys.stdout.flush()
            has_failed |= not has_passed
    raise typer.Exit(has_failed)


def _summarize_errors(name: str, errors: Iterator[str], success: str) -> Check:
    text = " ".join(dict.fromkeys(errors))
    return Check(name, not text, text or success)


def parse_snakemake_arguments(arguments: Sequence[str]) -> Any:
    from conceptlab.pipeline.snakemake.api import parse_arguments

    return parse_arguments(build_snakemake_arguments(arguments))


def _check_site(arguments: Sequence[str]) -> Iterator[Check]:
    from conceptlab.errors import InputError
    from conceptlab.pipeline import hardware
    from conceptlab.pipeline.costs import CostModel
    from conceptlab.pipeline.environments import install_vllm, uses_vllm
    from conceptlab.pipeline.resolution import has_gpus
    from conceptlab.pipeline.snakemake import slurm
    from conceptlab.pipeline.snakemake.partitions import check_placement

    with plan_workflow(arguments) as (pipeline, planner):
        study, jobs = planner.study, [job for job in planner.jobs if not job.result]
        costs = CostModel(planner, pipeline.is_cluster, is_online=True)
        errors = hardware.check_disk(planner, jobs, costs)
        yield _summarize_errors("disk", errors, f"{study.results_dir} has room for the results.")
        if placements := slurm.list_profile_placements(parse_snakemake_arguments(arguments)):
            errors = (error for each in sorted(placements) for error in check_placement(*each))
            yield _summarize_errors("partitions", errors, "SLURM knows those of the profile.")
        if uses_vllm(study) and has_gpus(study, pipeline.is_cluster):
            try:
                install_vllm(study)
            except InputError as error:
                yield Check("vLLM", False, str(error))


def _check_node(arguments: Sequence[str]) -> Iterator[Check]:
    with plan_workflow(["doctor", *arguments]) as (_, planner):
        path = Path(planner.jobs[-1].first_output).absolute()
        logs = [Path(job.definition.log).absolute() for job in planner.jobs]
    options = ["doctor", "--forcerun", "check_machine", "--retries", "0", "--quiet", "rules"]
    args = parse_snakemake_arguments(arguments)
    options += [] if args.cores or args.jobs else ["--cores", "all"]
    command = [sys.executable, "-m", "snakemake"]
    command += build_snakemake_arguments([*options, "--nocolor", *arguments])
    logs[-1].unlink(missing_ok=True)
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if process.returncode:
        yield Check("trial", False, _describe_failure(process.stdout, logs))
    else:
        yield from describe_diagnosis(read_json(path))


def _describe_failure(output: str, logs: Sequence[Path]) -> str:
    for log in filter(Path.exists, reversed(logs)):
        _, marker, cause = log.read_text().partition("Error:")
        if marker and "OutOfMemoryError" in cause:
            return (
                "The model does not fit the GPU. Set `quantization: nf4` or "
                f"`compute.gpus_per_job`, or use a smaller model. The log is {log}"
            )
        if marker:
            return " ".join([*cause.splitlines()[-MAX_LOG_LINES:], f"The log is {log}"]).strip()
    return " ".join(output.splitlines()[-MAX_LOG_LINES:])


def describe_diagnosis(diagnosis: dict[str, Any]) -> Iterator[Check]:
    host, gpus, throughput = diagnosis["host"], diagnosis["gpus"], diagnosis["throughput"]
    device = f"{', '.join(gpus)} with driver {diagnosis['driver']}" if gpus else "The CPU"
    yield Check("device", True, f"{device} on {host}, in {diagnosis['dtype']}.")
    found = "A C compiler and Python.h are there." if gpus else "A CPU needs none."
    yield Check("compiler", not diagnosis["compiler_error"], diagnosis["compiler_error"] or found)
    if vllm := diagnosis["vllm"]:
        remedy = (
            "Name a working environment in `compute.vllm_python`, or give the source "
            "`backend: transformers`."
        )
        text = f"{vllm['error']} {remedy}" if "error" in vllm else f"Version {vllm['version']}."
        yield Check("vLLM", "error" not in vllm, text)
    if error := diagnosis["compile_error"]:
        remedy = "Jobs will run uncompiled: correct, but slower. Check the compiler and the driver."
        yield Check("self-check", False, f"{error}. {remedy}")
    else:
        yield Check("self-check", True, "The backend matches the model's own forward pass.")
    yield Check("backend", True, diagnosis["backend"])
    yield Check("training", True, f"Trained and scored packs of {diagnosis['token_budget']} nodes.")
    text = f"A resumed training's loss differs by {diagnosis['loss_difference']:.2g}."
    remedy = " Check the file system of `results_dir`, and try `compute.dtype: float32`."
    is_resumable = diagnosis["is_resumable"]
    yield Check("resume", is_resumable, text if is_resumable else text + remedy)
    yield Check("memory", True, f"{throughput['peak_memory_gb']:.1f} GB at the peak.")
    mfu = f"MFU {throughput['mfu']:.0%}" if throughput["mfu"] else "no MFU for this device"
    rates = f"{throughput['tokens_per_second']:,.0f} tokens/s, {throughput['tflops_per_second']}"
    yield Check("speed", True, f"{rates} TFLOP/s, {mfu}. `conceptlab plan` now uses this.")
