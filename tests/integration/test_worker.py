"""The worker: shared between jobs, without state between them, and gone after its run."""

from pathlib import Path

import psutil
import pytest

from helpers.processes import wait_for_output
from helpers.studies import Checkout, wait_until

GRID = {"domains": ["news"], "variants": ["ntp", "loss_context"], "tasks": ["snli"]}
TUNED = "fine_tuned/snli/news/loss_context/seed0"


def list_workers(study):
    command = [str(study.directory / "src/conceptlab"), "--serve"]
    return [
        p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[-2:] == command
    ]


def read_digests(study):
    return {record["key"]: record["output_digests"] for record in study.read_provenance()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("worker"), model_directory, **GRID, quantization="nf4")
    study.server_group = None  # these tests inspect the worker's own process
    study.run("--cores", "1")
    return study


def test_one_worker_loads_the_base_once_and_ends_with_its_run(finished):
    assert sum(record.get("loaded_base_model", 0) for record in finished.read_provenance()) == 1
    wait_until(lambda: not list_workers(finished), timeout=10)


def test_outputs_are_identical_in_a_fresh_worker_and_after_a_kill(finished, tmp_path):
    study = finished.copy_to(tmp_path)
    for name in (TUNED, "adapters/news/ntp/seed0", "perplexity/base/on_news"):
        study.delete_result(name)
    with study.start_blocked("--cores", "1", "--retries", "1") as controller:
        (worker,) = list_workers(study)
        socket_path = Path(next(c.laddr for c in worker.net_connections("unix") if c.laddr))
        assert socket_path.parent.stat().st_mode & 0o077 == 0
        worker.kill()
    output = wait_for_output(controller)
    assert controller.returncode == 0, output[-4000:]
    assert "Error in rule" in output
    assert read_digests(study) == read_digests(finished)
