"""Starting one process per rank for a job that shards its model."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from conceptlab.devices.gpus import RENDEZVOUS_VARIABLE

POLL_SECONDS = 0.1
GRACE_SECONDS = 60  # After another rank has failed, rank 0 may be saving a checkpoint.


def run_ranks(command: Sequence[str], rank_count: int) -> int:
    """Run `command` once per rank. The job ends with rank 0, or when any rank fails."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {
            RENDEZVOUS_VARIABLE: str(Path(directory, "rendezvous")),
            "WORLD_SIZE": str(rank_count),
            # All ranks are on this node, so nothing listens on its network.
            **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
        }
        ranks = [
            subprocess.Popen(
                command,
                env=environment | {"RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=sys.stderr if rank else None,
            )
            for rank in range(rank_count)
        ]

        def terminate_ranks(*_: object) -> None:
            for process in ranks:
                process.terminate()

        signal.signal(signal.SIGTERM, terminate_ranks)
        while ranks[0].poll() is None and not any(process.poll() for process in ranks):
            time.sleep(POLL_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            ranks[0].wait(GRACE_SECONDS)
        for process in ranks:
            process.kill()
            process.wait()
        return int(ranks[0].returncode != 0)


def exit_with_launcher() -> None:
    """In a rank, exit when standard input closes, which it does when the launcher ends."""

    def wait_for_close() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait_for_close, daemon=True).start()
