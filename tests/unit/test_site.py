"""Checks and settings that depend on the user's machine and services."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import httpx2
import pandas as pd
import pytest

from conceptlab.concepts.generation import generate_replies
from conceptlab.config.concepts import LlmSource
from conceptlab.config.data import Hub
from conceptlab.config.training import Model
from conceptlab.data import hub
from conceptlab.devices import gpus
from conceptlab.devices.gpus import COMPILE_CACHE_VARIABLE, check_build_tools
from conceptlab.errors import InputError
from conceptlab.execution import launcher
from conceptlab.execution.claims import get_runtime_directory
from conceptlab.execution.session import select_nf4_form
from conceptlab.files import write_json
from conceptlab.languages import resources
from conceptlab.modeling.quantization import NF4_SINGLE
from conceptlab.pipeline import hardware
from conceptlab.pipeline.snakemake import partitions
from conceptlab.scoring.compile_cache import share_compiled_kernels
from helpers.model_fixtures import create_tiny_model
from helpers.services import serve_chat_model

COSTS = SimpleNamespace(
    estimate_cost=lambda job: SimpleNamespace(gpu_weights_gb=16, disk_bytes=1e18)
)
JOBS = [SimpleNamespace(original=None)]


@pytest.mark.parametrize(
    ("driver", "mebibytes", "expected"),
    [("580.65", "81559", []), ("550.54", "81559", ["driver 580"]), ("590.1", "12288", ["16 GB"])],
)
def test_an_old_driver_or_a_small_gpu_is_named(monkeypatch, driver, mebibytes, expected):
    fields = {"driver_version": [driver], "memory.total": [mebibytes, "MiB"]}
    monkeypatch.setattr(hardware, "query_gpus", fields.get)
    monkeypatch.setattr(hardware, "version", lambda package: "13.0.96")
    assert all(
        text in error
        for text, error in zip(expected, hardware.check_gpus(JOBS, COSTS), strict=True)
    )


def test_too_little_disk_is_named(tmp_path):
    planner = SimpleNamespace(store=SimpleNamespace(directory=tmp_path / "results/.store"))
    assert "GB free" in next(hardware.check_disk(planner, JOBS, COSTS))


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(InputError, match="needs a C compiler"):
        check_build_tools()


def test_an_installed_tagger_is_used(tmp_path, monkeypatch):
    (tmp_path / "en_core_web_sm" / "en_core_web_sm-3.8.0").mkdir(parents=True)
    (tmp_path / "en_core_web_sm/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert resources.get_tagger_directory().parent.parent == tmp_path


@pytest.mark.parametrize(
    "settings",
    [
        "channel_alias: {url}",
        "custom_channels: {{conda-forge: {url}/}}",
        "channels: [{url}/conda-forge]",
    ],
)
def test_a_conda_mirror_is_used(tmp_path, monkeypatch, settings):
    (tmp_path / ".condarc").write_text(settings.format(url="file:///mirror"))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CONDARC", "CONDA_PREFIX", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name, raising=False)
    assert resources.get_channel_url() == "file:///mirror/conda-forge"


def test_a_reasoning_model_is_asked_and_the_served_model_recorded(tmp_path):
    targets = pd.DataFrame({"sentence": ["A car."], "start": 2, "end": 5})
    with serve_chat_model("[auto]", is_reasoning=True) as server:
        source = LlmSource(backend="openai", base_url=server.url, model={"name": "thinker"})
        (row,) = generate_replies(targets, source, tmp_path).itertuples()
    assert (row.reply, row.served_model) == ("[auto]", "thinker-2026")


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """A display card and an A100."""
    (tmp_path / "nvidia-smi").write_text(
        """#!/bin/sh
case "$1" in
  *=index) printf '0\\n1\\n';;
  *=uuid) printf 'GPU-aaaa-1\\nGPU-bbbb-2\\n';;
  *=compute_cap) printf '6.1\\n8.0\\n';;
  *=memory.total) printf '2048 MiB\\n81920 MiB\\n';;
esac"""
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    gpus._query_all_gpus.cache_clear()
    yield
    gpus._query_all_gpus.cache_clear()


@pytest.mark.parametrize(
    ("visible", "sizes", "has_bfloat16"),
    [
        ("1", ["81920 MiB"], True),
        ("GPU-bbbb", ["81920 MiB"], True),
        ("1,-1,0", ["81920 MiB"], True),
        ("1, 0", ["81920 MiB", "2048 MiB"], False),
        ("MIG-cccc", [], True),
    ],
)
def test_only_visible_gpus_count(two_gpus, monkeypatch, visible, sizes, has_bfloat16):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.query_gpus("memory.total") == sizes
    assert gpus.supports_bfloat16() == has_bfloat16


@pytest.mark.parametrize("error", [httpx2.ProxyError("403"), OverflowError("timeout is too large")])
def test_any_failed_download_is_an_input_error(tmp_path, monkeypatch, error):
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=error))
    monkeypatch.setattr("datasets.load_dataset", Mock(side_effect=error))
    with pytest.raises(InputError, match=f"org/model.*{error}.*network"):
        hub.resolve_model_directory(Model(name="org/model"))
    with pytest.raises(InputError, match=f"{error}.*network"):
        hub.download_dataset(Hub(id=str(tmp_path)), tmp_path)


def test_compiler_caches_are_on_the_node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    request = SimpleNamespace(study_directory=tmp_path / "study", process_count=1, is_online=False)
    launcher._set_environment(request, 1)
    shared = [name for name, value in os.environ.items() if value.startswith(str(tmp_path))]
    assert shared == [COMPILE_CACHE_VARIABLE]
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        assert Path(os.environ[name]).parent == get_runtime_directory()


def test_32_jobs_share_compiled_kernels_without_reading_a_partial_file(tmp_path, monkeypatch):
    artifacts, loaded = [bytes([index]) * 100_000 for index in range(32)], []
    remaining = iter(artifacts)
    monkeypatch.setenv(COMPILE_CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr("torch.compiler.load_cache_artifacts", loaded.append)
    monkeypatch.setattr("torch.compiler.save_cache_artifacts", lambda: (next(remaining), None))
    model = create_tiny_model()

    def run_job(_):
        with share_compiled_kernels(model, 32):
            pass

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(run_job, range(32))]
    (path,) = tmp_path.iterdir()
    assert len(loaded) >= 24
    assert {*loaded, path.read_bytes()} <= {*artifacts}


def create_slurm_job(minutes, partition=""):
    resources = {"runtime": minutes, "slurm_partition": partition}
    return SimpleNamespace(resources=resources, rule=SimpleNamespace(name="fine_tune"))


def test_a_group_whose_estimate_exceeds_the_time_limit_is_named(monkeypatch):
    output = SimpleNamespace(stdout="short* 30:00\nlong 1-12:00:00\nany infinite\n")
    monkeypatch.setattr(partitions.subprocess, "run", lambda *_, **__: output)
    for name in ("query_time_limits", "check_placement"):
        monkeypatch.setattr(partitions, name, getattr(partitions, name).__wrapped__)
    names = ["", "long", "short,long", "any"]
    limits = [partitions.get_time_limit(create_slurm_job(5, name)) for name in names]
    assert limits == [30, 2160, 2160, math.inf]
    assert not [*partitions.check_allocation([create_slurm_job(6)] * 64)]
    (error,) = partitions.check_allocation([create_slurm_job(17)] * 22)
    assert "about 88 minutes" in error
    assert "`group-components` for them to 7" in error


@pytest.mark.parametrize(
    ("notes", "expected"), [({}, NF4_SINGLE), ({"double_quantization": True}, "nf4")]
)
def test_an_adapter_runs_on_the_nf4_form_that_it_was_trained_on(tmp_path, notes, expected):
    write_json(tmp_path / "a.provenance.json", {"settings": {"quantization": "nf4"}} | notes)
    assert (select_nf4_form([]), select_nf4_form([tmp_path])) == ("nf4", expected)
