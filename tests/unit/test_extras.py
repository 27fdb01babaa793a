"""A missing extra is named, and the default install needs none."""

import sys
from importlib import import_module

import pytest

from conceptlab.cli.planning import plan_workflow
from conceptlab.errors import InputError
from conceptlab.pipeline.preflight import describe_offline_errors

EXTRA_MODULES = ("lm_eval", "mlflow", "openai", "wandb")


@pytest.fixture(autouse=True)
def hide_extras(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in EXTRA_MODULES:
        monkeypatch.setitem(sys.modules, name, None)


def describe_errors(directory, config):
    (directory / "study.yaml").write_text(config)
    with plan_workflow(["--configfile", "study.yaml"]) as (_, planner):
        return describe_offline_errors(planner, is_cluster=True, uses_conda=False)


def test_full_study_needs_no_extra(tmp_path):
    assert "the extra" not in describe_errors(tmp_path, "study: paper")


def test_preflight_names_each_missing_extra(tmp_path):
    config = """
    catalog: {sources: {llm: {backend: openai, base_url: "http://unused.invalid/v1"}}}
    evidence: {benchmarks: {tasks: [hellaswag]}}
    tracking: {wandb: {project: test}, mlflow: {uri: "http://unused.invalid"}}
    """
    errors = describe_errors(tmp_path, config)
    for extra in ("harness", "mlflow", "openai", "wandb"):
        assert f"the extra `[{extra}]`" in errors


def test_openai_backend_names_its_extra(monkeypatch):
    name = "conceptlab.concepts.backends.openai_backend"
    monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(InputError, match=r"the extra `\[openai\]`"):
        import_module(name)
