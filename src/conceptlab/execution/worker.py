"""A long-lived process that runs one device's jobs in turn, and keeps their imports and base model.

The process that Snakemake started is the job's client. It forwards signals and returns the exit
status, and the worker exits if it disconnects during a job. An idle worker exits with its owner,
the innermost Snakemake process, so it never outlives its run or allocation.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import Timeout

from conceptlab.execution.claims import get_claim_lock, get_runtime_directory
from conceptlab.pipeline.job_log import is_alive

IDLE_TIMEOUT_SECONDS = 900
MAX_SOCKET_PATH_BYTES = 107


class Outcome(NamedTuple):
    exit_status: int
    is_worker_reusable: bool = True


def get_socket_path(claim: str, pool: str) -> Path | None:
    """Return the socket of `pool`'s worker on `claim`, or None if that path is too long."""
    path = get_runtime_directory() / f"{claim}@{pool}"
    return path if len(bytes(path)) <= MAX_SOCKET_PATH_BYTES else None


def stop_workers(claim: str, keep: Path | None) -> None:
    """Stop the idle workers on the held `claim`, except `keep`, and wait until they exit."""
    for path in get_runtime_directory().glob(f"{claim}@*"):
        if path != keep:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(path))
                connection.shutdown(socket.SHUT_WR)
                connection.recv(1)
            path.unlink(missing_ok=True)


def submit_job(path: Path, command: Sequence[str], message: Any) -> int:
    """Run a job with this process's output streams in the worker at `path`.

    `command` starts that worker if there is none.
    """
    for _ in range(2):  # a worker that was killed may still have accepted the connection
        with _connect(path, command) as connection, suppress(ConnectionError):
            socket.send_fds(connection, [b"."], [sys.stdout.fileno(), sys.stderr.fileno()])
            connection.sendall(json.dumps(message).encode() + b"\n")
            replies = connection.makefile()
            if pid := replies.readline():
                for number in (signal.SIGTERM, signal.SIGINT):
                    signal.signal(number, lambda received, _, pid=pid: os.kill(int(pid), received))  # type: ignore[misc]
                if status := replies.readline():
                    replies.read()  # the worker closes when it is idle, or exits
                    return int(status)
                break
    print("Error: the worker was killed, possibly for lack of memory.", file=sys.stderr)
    return 1


def _connect(path: Path, command: Sequence[str]) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(str(path)):
        path.unlink(missing_ok=True)
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            streams: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.Popen(command, stdin=listener.fileno(), start_new_session=True, **streams)
            connection.connect(str(path))
    return connection


def serve_jobs(run_job: Callable[[Any], Outcome], owner_pid: int) -> None:
    """Accept jobs on the socket that is standard input."""
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    path, last_job_time = Path(listener.getsockname()), time.monotonic()
    while path.exists():
        if select.select([listener], [], [], 0.5)[0]:
            connection = listener.accept()[0]
            if not _serve_connection(connection, run_job):
                path.unlink(missing_ok=True)
                break
            connection.close()
            last_job_time = time.monotonic()
        elif time.monotonic() - last_job_time > IDLE_TIMEOUT_SECONDS or not is_alive(owner_pid):
            with suppress(Timeout), get_claim_lock(path.name.partition("@")[0]) as lock:
                path.unlink()
                if path.name.startswith("cpu-") and not is_alive(owner_pid):
                    Path(lock.lock_file).unlink(missing_ok=True)
    os._exit(0)  # closes the connection only after the GPU's memory is released


def _serve_connection(connection: socket.socket, run_job: Callable[[Any], Outcome]) -> bool:
    """Run one job, and return whether to accept another. An empty message stops the worker."""
    descriptors = socket.recv_fds(connection, 1, 2)[1]
    with connection.makefile() as stream:
        line = stream.readline()
    if not line:
        return False
    is_finished = threading.Event()

    def exit_on_disconnect() -> None:
        with suppress(OSError):
            connection.recv(1)
        if not is_finished.is_set():
            os._exit(1)

    watcher = threading.Thread(target=exit_on_disconnect, daemon=True)
    watcher.start()
    _redirect_output(descriptors)
    connection.sendall(b"%d\n" % os.getpid())
    outcome = run_job(json.loads(line))
    _redirect_output([os.open(os.devnull, os.O_WRONLY) for _ in descriptors])
    is_finished.set()
    with suppress(OSError):
        connection.sendall(b"%d\n" % outcome.exit_status)
        connection.shutdown(socket.SHUT_RD)
    watcher.join()
    return outcome.is_worker_reusable


def _redirect_output(descriptors: Sequence[int]) -> None:
    for stream, descriptor in zip((sys.stdout, sys.stderr), descriptors, strict=True):
        with suppress(OSError):
            stream.flush()
        os.dup2(descriptor, stream.fileno())
        os.close(descriptor)
