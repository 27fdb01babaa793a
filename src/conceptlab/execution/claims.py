"""Exclusive claims on this machine's GPUs and workers. A claim ends with its process."""

import os
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from conceptlab.errors import InputError

POLL_SECONDS = 0.05


def get_runtime_directory() -> Path:
    """Return a node-local directory that only this user can enter, for locks and sockets."""
    directory = Path(tempfile.gettempdir(), f"conceptlab-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700 | (
        status.st_mode & stat.S_ISGID
    ):
        raise InputError(f"{directory} is not private to this user. Set TMPDIR to another path.")
    return directory


def get_claim_lock(claim: str) -> FileLock:
    return FileLock(get_runtime_directory() / f"{claim}.lock", blocking=False)


def get_gpu_claim(gpu: str) -> str:
    # SLURM may number every allocation's GPUs from 0.
    return f"gpu-{os.environ.get('SLURM_JOB_ID', 'local')}-{gpu.replace('/', '-')[-20:]}"


@contextmanager
def claim_gpus(gpus: Sequence[str], gpu_count: int) -> Iterator[list[str]]:
    """Wait until `gpu_count` of `gpus` are free, and yield them."""
    while True:
        with ExitStack() as stack:
            claimed: list[str] = []
            for gpu in gpus:
                with suppress(Timeout):
                    stack.enter_context(get_claim_lock(get_gpu_claim(gpu)))
                    claimed.append(gpu)
                if len(claimed) == gpu_count:
                    yield claimed
                    return
        time.sleep(POLL_SECONDS)


@contextmanager
def claim_cpu_worker(pool: str) -> Iterator[str]:
    """Yield the first free claim of `pool`. Snakemake limits how many are held at once."""
    for claim in (f"cpu-{pool}-{index}" for index in count()):
        with ExitStack() as stack:
            try:
                stack.enter_context(get_claim_lock(claim))
            except Timeout:
                continue
            yield claim
            return
