"""A Snakemake process's link to the `conceptlab run` that supervises it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from conceptlab.pipeline.events import Event, format_event

SUPERVISED_MODULE = "conceptlab.pipeline.snakemake.supervised"


class Supervision:
    """Inactive under plain `snakemake`, and in a cluster job."""

    def __init__(self) -> None:
        self.is_active = self.is_stopping = self._is_interrupt_deferred = False
        self._lock = threading.Lock()

    def build_command(self) -> list[str]:
        """Return the command that starts another pass in the mode of this one."""
        return [sys.executable, "-m", SUPERVISED_MODULE if self.is_active else "snakemake"]

    def send_event(self, event: Event) -> None:
        if self.is_active:
            with self._lock:
                sys.stderr.write(format_event(event))
                sys.stderr.flush()

    def request_stop(self, *_: object) -> None:
        """Raise KeyboardInterrupt once, on which Snakemake cancels its jobs and unlocks."""
        was_stopping, self.is_stopping = self.is_stopping, True
        if not was_stopping and not self._is_interrupt_deferred:
            raise KeyboardInterrupt

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """On KeyboardInterrupt, `subprocess.run` would kill a pass before it cancels its jobs."""
        self._is_interrupt_deferred = True
        try:
            yield
        finally:
            self._is_interrupt_deferred = False
        if self.is_stopping:
            raise KeyboardInterrupt


supervision = Supervision()
