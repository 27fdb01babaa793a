"""Checks and settings that depend on the user's machine and services."""

from types import SimpleNamespace

import pandas as pd
import pytest

from conceptlab.concepts import resources
from conceptlab.concepts.generation import generate_replies
from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError
from conceptlab.pipeline import hardware
from conceptlab.runtime.gpus import check_build_tools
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
    (tmp_path / "en_core_web_sm" / resources.TAGGER).mkdir(parents=True)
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
