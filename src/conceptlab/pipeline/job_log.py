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
from typing import Literal, NamedTuple

FINISHED, FAILED = "Finished.", "Failed."
HEARTBEAT_SECONDS = 20
# Network file systems cache a modification time for up to a minute.
HEARTBEAT_TIMEOUT_SECONDS = 150
_HEADER = re.compile(r"Started key=(\S+) host=(\S+) pid=(\d+)")
_TIMESTAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} "
_MESSAGE = re.compile(rf"^{_TIMESTAMP}(.*)", re.MULTILINE)
# The launcher's own errors have no timestamp. A progress bar can precede one on its line.
_ERROR = re.compile(
    rf"(?:{_TIMESTAMP}|^)Error:(.*?)(?=^{_TIMESTAMP}|^Error: |^{re.escape(FAILED)}$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_LAST_TRACEBACK_FRAME = re.compile(r'.*^  File "[^\n]*\n(?:  [^\n]*\n)*', re.MULTILINE | re.DOTALL)
WARNING_PREFIX = "Warning: "
type FileVersion = tuple[int, int] | None


class LogMessages(NamedTuple):
    latest: str = ""
    warnings: tuple[str, ...] = ()
    error: str = ""
    """The first error's message. Of a traceback, only the exception."""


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


def read_file_version(path: Path) -> FileVersion:
    """Two versions tell an attempt's log from an earlier one, without comparing hosts' clocks."""
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def read_log_messages(path: Path) -> LogMessages:
    text = path.read_text(errors="replace")
    messages, match = _MESSAGE.findall(text), _ERROR.search(text)
    error = match[1] if match else ""
    if error.startswith("\nTraceback") and (frames := _LAST_TRACEBACK_FRAME.match(error)):
        error = error[frames.end() :]
    warnings = tuple(message for message in messages if message.startswith(WARNING_PREFIX))
    return LogMessages(messages[-1] if messages else "", warnings, error.strip())


class _JobFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.levelno == logging.WARNING:
            record.message = WARNING_PREFIX + record.message
        return super().formatMessage(record)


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
            handler.setFormatter(_JobFormatter(f"{prefix} %(message)s"))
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
