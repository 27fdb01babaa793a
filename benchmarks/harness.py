"""Two sides of one piece of work, alternately, each run in a process of its own."""

import gc
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

Work = Callable[[], Any]
Side = Callable[[], Work]
"""Loads what it needs, untimed, and returns the work to time."""

_pending: list[Work] = []


class Run(NamedTuple):
    """Work that runs in other processes measures itself, and returns one of these."""

    result: Any
    seconds: float
    peak_bytes: int


def assert_close(ours: Any, baseline: Any) -> None:
    np.testing.assert_allclose(ours, baseline, rtol=1e-3, atol=1e-3)


class Comparison(NamedTuple):
    work: str
    data: str
    baseline: str
    ours: Side
    run_baseline: Side
    check: Callable[[Any, Any], None] | None = assert_close
    token_ratio: float | None = None
    """The baseline's tokens over our tree nodes: the speed-up if only matmuls took time."""
    baseline_factor: float = 1
    """Where the baseline does a sample of the work: the whole over the sample."""


def run_in_child(work: Work) -> Any:
    """A fork inherits the imports. The parent runs no model, since OpenMP would not survive."""
    _pending[:] = [work]
    gc.freeze()  # else the child's first collection would copy the parent's pages
    with ProcessPoolExecutor(1, mp_context=get_context("fork")) as pool:
        outcome = pool.submit(_run_pending)
    gc.unfreeze()  # else Triton reports its objects as leaked at exit
    return outcome.result()


def _run_pending() -> Any:
    return _pending[0]()


def measure(side: Side) -> Run:
    def run_timed() -> Run:
        work = side()
        gc.collect()
        start_time = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start_time
        return result if isinstance(result, Run) else Run(result, seconds, get_peak_bytes())

    return run_in_child(run_timed)


def get_peak_bytes() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*names: str) -> str:
    return f"{format_row(*names)}\n{'|---' * len(names)}|"


HEADER = format_header(
    *("Work", "Data", "Baseline", "Ours, s", "Baseline, s", "Speed-up", "Range", "Token ratio"),
    *("Ours, GB", "Baseline, GB"),
)


def compare(comparison: Comparison, repeats: int) -> str:
    runs = ((measure(comparison.ours), measure(comparison.run_baseline)) for _ in range(repeats))
    return summarize_runs(comparison, runs)


def summarize_runs(comparison: Comparison, runs: Iterable[tuple[Run, Run]]) -> str:
    """A row under `HEADER`: medians, and the range of the speed-up over the repetitions."""
    repetitions = []
    for ours, baseline in runs:
        if comparison.check:
            comparison.check(ours.result, baseline.result)
        repetitions.append(
            (ours, baseline._replace(seconds=baseline.seconds * comparison.baseline_factor))
        )
    sides = list(zip(*repetitions, strict=True))
    seconds = [statistics.median(run.seconds for run in side) for side in sides]
    ratios = [baseline.seconds / ours.seconds for ours, baseline in repetitions]
    return format_row(
        *comparison[:3],
        *(f"{each:.1f}" for each in seconds),
        f"{seconds[1] / seconds[0]:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{comparison.token_ratio:.2f}" if comparison.token_ratio else "",
        *(f"{max(run.peak_bytes for run in side) / 1e9:.1f}" for side in sides),
    )
