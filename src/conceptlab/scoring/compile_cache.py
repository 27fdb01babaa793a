"""Compiled kernels, shared between a cluster's nodes as one file that is replaced atomically.

Inductor's and Triton's own caches are unsafe for concurrent jobs on a network file system, so the
launcher keeps those on each node.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from conceptlab.devices.gpus import COMPILE_CACHE_VARIABLE
from conceptlab.files import hash_json, write_atomically

log = logging.getLogger(__name__)


@contextmanager
def share_compiled_kernels(model: Any, rank: int) -> Iterator[None]:
    """Load the kernels that another job compiled for `model`, and save those of the block."""
    directory = os.environ.get(COMPILE_CACHE_VARIABLE)
    if not directory:
        yield
        return
    gpu = torch.cuda.get_device_name() if model.device.type == "cuda" else None
    identity = [torch.__version__, gpu, str(model.dtype), model.config.to_json_string(), rank]
    path = Path(directory, f"{hash_json(identity)}.bin")
    try:
        torch.compiler.load_cache_artifacts(path.read_bytes())
    except Exception as error:  # a missing or damaged file costs only a compilation
        log.debug("No kernels were loaded from %s: %s", path, error)
    yield
    try:
        if artifacts := torch.compiler.save_cache_artifacts():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(artifacts[0])
    except OSError as error:
        log.warning("The kernels were not saved to %s: %s", path, error)
