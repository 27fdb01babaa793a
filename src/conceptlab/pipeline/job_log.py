"""A job's log file, whose header and closing line tell its state."""

import logging
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

FINISHED, FAILED = "Finished.", "Failed."
HEARTBEAT_SECONDS = 20
# Network file systems cache a modification time for up to a minute.
HEARTBEAT_TIMEOUT_SECONDS = 150
_HEADER = re.compile(r"Started key=(\S+) host=(\S+) pid=(\d+)")


def start_log(key: str) -> None:
    """Write the header to standard error, and touch the log for as long as this process lives."""
    print(f"Started key={key} host={socket.gethostname()} pid={os.getpid()}", file=sys.stderr)
    sys.stderr.flush()

    def send_heartbeats() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with suppress(OSError):
                os.utime(sys.stderr.fileno())

    threading.Thread(target=send_heartbeats, daemon=True).start()


def end_log(exit_status: int) -> None:
    print(f"\n{FAILED if exit_status else FINISHED}", file=sys.stderr, flush=True)


def read_log_state(path: Path, key: str) -> Literal["running", "finished", "failed"] | None:
    """Return the state of the last attempt at `key`, or None if `path` records none."""
    try:
        with path.open(errors="replace") as file:
            header = _HEADER.search(file.read(10_000))
        if not header or header[1] != key:
            return None
        # Liveness is read first. A job that ends in between has then written its closing line.
        is_running = time.time() - path.stat().st_mtime < HEARTBEAT_TIMEOUT_SECONDS
        if header[2] == socket.gethostname():
            is_running = is_running and is_alive(int(header[3]))
        # The job's child processes may write after the closing line.
        lines = reversed(path.read_text(errors="replace").splitlines())
        closing_line = next((line for line in lines if line in (FINISHED, FAILED)), None)
    except FileNotFoundError:
        return None
    if closing_line == FINISHED:
        return "finished"
    return "running" if is_running and closing_line != FAILED else "failed"


@contextmanager
def capture_job_output(job_name: str) -> Iterator[logging.Logger]:
    """Send all output to standard error, and conceptlab's own messages also to the terminal."""
    logger = logging.getLogger("conceptlab")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as terminal:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for stream, prefix in ((sys.stderr, "%(asctime)s"), (terminal, f"[{job_name}]")):
            handler = logging.StreamHandler(stream)
            handler.setFormatter(logging.Formatter(f"{prefix} %(message)s"))
            logger.addHandler(handler)
        try:
            yield logger
        finally:
            logger.handlers.clear()


def is_alive(pid: int) -> bool:
    with suppress(OSError):  # a zombie has ended, though its parent has not yet reaped it
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
