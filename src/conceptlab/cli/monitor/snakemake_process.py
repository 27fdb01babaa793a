"""Snakemake as a child process, with a process group of its own.

Its jobs then get each signal exactly once, whether it came from the terminal or from `kill`.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from conceptlab.pipeline.events import Event, Notice, parse_line
from conceptlab.pipeline.supervision import SUPERVISED_MODULE

# `timeout` and other wrappers deliver one interrupt twice.
MIN_REPEAT_SECONDS = 1
DRAIN_TIMEOUT_SECONDS = 5


class SnakemakeProcess:
    def __init__(self, arguments: Sequence[str], log_path: Path) -> None:
        self.stop_signal: int | None = None
        self._stop_time = 0.0
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._log = log_path.open("ab", buffering=0)
        self._process = subprocess.Popen(
            [sys.executable, "-m", SUPERVISED_MODULE, *arguments],
            stdin=subprocess.PIPE,  # the child exits if it closes
            stdout=self._log,
            stderr=subprocess.PIPE,
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader.start()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTSTP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._suspend if number == signal.SIGTSTP else self.stop)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        for line in self._process.stderr:
            text, event = parse_line(line.decode(errors="replace"))
            if text.strip():
                self._events.put(Notice(text=text))
                with suppress(OSError):  # on a full disk, the pipe must still be drained
                    self._log.write(text.encode())
            if event:
                self._events.put(event)

    def iterate_events(self) -> Iterator[Event]:
        """Yield the events that have arrived."""
        with suppress(Empty):
            while True:
                yield self._events.get_nowait()

    def wait_for_exit(self, timeout: float | None = None) -> int | None:
        """Return the exit status once all events have arrived, or None after `timeout` seconds."""
        try:
            exit_status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        if exit_status < 0:  # it was killed, and has not stopped its local jobs
            self._send_signal(signal.SIGTERM)
        self._reader.join(DRAIN_TIMEOUT_SECONDS)
        return exit_status

    def stop(self, number: int, *_: object) -> None:
        """Send SIGTERM, on which a training saves a checkpoint. A second Ctrl-C sends SIGKILL."""
        if self.stop_signal is None:
            self.stop_signal, self._stop_time = number, time.monotonic()
            self._send_signal(signal.SIGTERM)
        elif number == signal.SIGINT and time.monotonic() > self._stop_time + MIN_REPEAT_SECONDS:
            self._send_signal(signal.SIGKILL)

    def _suspend(self, *_: object) -> None:
        self._send_signal(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self._send_signal(signal.SIGCONT)

    def _send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
