"""The GPUs of this machine, found without torch."""

import os
import shutil
import socket
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from conceptlab.errors import InputError

MIN_BFLOAT16_CAPABILITY = 8


@cache
def query_gpus(field: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    process = subprocess.run(command, capture_output=True, text=True)
    return [] if process.returncode else process.stdout.split()


def list_visible_gpus() -> list[str]:
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names is None:
        return query_gpus("index")
    return [name for name in names.split(",") if name not in ("", "-1", "NoDevFiles")]


def supports_bfloat16() -> bool:
    return all(float(value) >= MIN_BFLOAT16_CAPABILITY for value in query_gpus("compute_cap"))


def check_build_tools() -> None:
    """Raise if Triton, which vLLM needs on a GPU, could not compile its launcher here."""
    header = Path(sysconfig.get_path("include"), "Python.h")
    has_compiler = any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
    if not (has_compiler and header.exists()):
        raise InputError(
            f"vLLM needs a C compiler and {header} on {socket.gethostname()}. Install or load gcc "
            "and Python's development headers, or give the source `backend: transformers`."
        )
