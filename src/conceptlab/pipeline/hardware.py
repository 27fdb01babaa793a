"""Preflight checks of this machine's disk, GPUs and compiler."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from conceptlab.devices.gpus import query_gpus
from conceptlab.pipeline.costs import CostModel
from conceptlab.pipeline.planner import PlannedJob, Planner

# By CUDA's major version, from NVIDIA's release notes.
MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}


def check_disk(planner: Planner, jobs: Sequence[PlannedJob], costs: CostModel) -> Iterator[str]:
    # Each result is an entry and a view.
    needed = 2 * sum(costs.estimate_cost(job).disk_bytes for job in jobs if not job.original)
    directory = next(filter(Path.exists, planner.store.directory.absolute().parents))
    if needed > (free := shutil.disk_usage(directory).free):
        yield (
            f"The results need about {needed / 1e9:.2f} GB, and {directory} has "
            f"{free / 1e9:.2f} GB free. Use `conceptlab gc`, or another `results_dir`."
        )


def check_gpus(jobs: Sequence[PlannedJob], costs: CostModel) -> Iterator[str]:
    """Check the driver against torch's CUDA build, and the GPUs' memory against the weights."""
    try:
        cuda = version("nvidia-cuda-runtime").partition(".")[0]
    except PackageNotFoundError:  # another build of torch, which the first job checks
        cuda = ""
    minimum = MIN_DRIVER_VERSIONS.get(cuda, 0)
    for driver in query_gpus("driver_version")[:1]:
        if int(driver.partition(".")[0]) < minimum:
            yield (
                f"torch is built for CUDA {cuda}, which needs NVIDIA driver {minimum} or later, "
                f"and this machine has {driver}. Update it, or install torch for an older CUDA."
            )
    words = " ".join(query_gpus("memory.total")).split()
    sizes = [int(word) * 2**20 / 1e9 for word in words if word.isdigit()]
    needed = max((costs.estimate_cost(job).gpu_weights_gb for job in jobs), default=0)
    if sizes and needed > max(sizes):
        yield (
            f"A model needs {needed:.0f} GB on each GPU, and the largest has {max(sizes):.0f} GB. "
            "Set `quantization: nf4` or `compute.gpus_per_job`, or use a smaller model."
        )
