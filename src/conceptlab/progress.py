"""Progress as whole log lines, which stay readable beside parallel jobs."""

import logging
from collections.abc import Iterable, Sequence

from tqdm import tqdm

INTERVAL_SECONDS = 30
log = logging.getLogger(__name__)


class _LoggedProgress(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.n < (self.total or 0):
            log.info("%s", self)


def track_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, and log the remaining time every `INTERVAL_SECONDS`."""
    return _LoggedProgress(
        items,
        description,
        leave=False,
        delay=INTERVAL_SECONDS,
        mininterval=INTERVAL_SECONDS,
        miniters=1,
        bar_format="{desc}: {n} of {total}, about {remaining} left",
    )
