"""The GPUs of this machine, found without torch."""

import os
import shutil
import socket
import subprocess
import sysconfig
from functools import cache
from itertools import takewhile
from pathlib import Path

from conceptlab.errors import InputError

MIN_BFLOAT16_CAPABILITY = 8
RENDEZVOUS_VARIABLE = "CONCEPTLAB_RENDEZVOUS"
COMPILE_CACHE_VARIABLE = "CONCEPTLAB_COMPILE_CACHE"


@cache
def _query_all_gpus(field: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    process = subprocess.run(command, capture_output=True, text=True)
    return [] if process.returncode else process.stdout.strip().splitlines()


def list_visible_gpus() -> list[str]:
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names is None:
        return _query_all_gpus("index")
    stripped = (name.strip() for name in names.split(","))
    return [*takewhile(lambda name: name not in ("", "-1", "NoDevFiles"), stripped)]


def query_gpus(field: str) -> list[str]:
    """Return `field` of each visible GPU. nvidia-smi ignores CUDA_VISIBLE_DEVICES.

    A MIG instance is left out, since the values would be those of its whole GPU.
    """
    values = _query_all_gpus(field)

    def list_ids(name: str) -> list[str]:
        if name.isdigit():
            return _query_all_gpus("index")
        return [uuid[: len(name)] for uuid in _query_all_gpus("uuid")]

    names = list_visible_gpus()
    return [values[ids.index(name)] for name in names if values and name in (ids := list_ids(name))]


def supports_bfloat16() -> bool:
    return all(float(value) >= MIN_BFLOAT16_CAPABILITY for value in query_gpus("compute_cap"))


def check_build_tools() -> None:
    """Raise if Triton could not compile its launcher here. Other jobs then run uncompiled."""
    header = Path(sysconfig.get_path("include"), "Python.h")
    has_compiler = any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
    if not (has_compiler and header.exists()):
        raise InputError(
            f"vLLM needs a C compiler and {header} on {socket.gethostname()}. Install or load gcc "
            "and Python's development headers, or give the source `backend: transformers`."
        )
