import importlib.metadata
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conceptlab.config.reference import render_reference
from conceptlab.errors import InputError
from conceptlab.pipeline.environments import get_vllm_python
from helpers.configs import load_preset
from helpers.model_fixtures import ROOT


@pytest.mark.parametrize("preset", ["demo", "cpu", "seeds", "paper_seeds", "followup"])
def test_presets_are_valid(preset):
    assert load_preset((ROOT / f"config/{preset}.yaml").read_text()).study == preset


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("domain: [news]", "Unknown key 'domain'. Did you mean 'domains'"),
        (
            "fine_tuning: {lora: {rnak: 4}}",
            "fine_tuning.lora: Unknown key 'rnak'. Did you mean 'rank'",
        ),
        ("quantization: nf8", "quantization: 'nf8' is not allowed. Did you mean 'nf4'"),
        ("tasks: [snil]", "tasks: 'snil' is unknown. Did you mean 'snli'"),
        ("roles: {context: files}", "Did you mean 'file'"),
        ("catalog: {sources: {llm: {kind: lm}}}", "'lm' is unknown. Did you mean 'llm'"),
        ("post_training: {epochs: 0}", "post_training.epochs: .* greater than 0, but it is 0"),
        ("post_training: {learning_rate: .nan}", "learning_rate"),
        ("domains: [news, news]", "'news' is listed twice"),
        ("study: ../up", "cannot name a directory"),
        ("catalog: {corpora: {combined: {files: a.txt}}}", "'combined' is reserved"),
        ("catalog: {variants: {mine: {objective: augment}}}", "mine.source: every objective"),
        ("catalog: {tasks: {spam: {labels: [yes, no]}}}", "YAML read this as True"),
        ("catalog: {tasks: {spam: {columns: [text, Label]}}}", "holds the label column"),
        ("post_training: {full_weights: true}", "needs `quantization: none`"),
        ("catalog: {sources: {random: {like: random}}}", "random.like: 'random' is unknown"),
        ("catalog: {variants: {ntp: {kind: log_sum}}}", "Unknown key .kind.. It has no settings"),
        ("catalog: {variants: {loss_context: {mass_threshold: 0.5}}}", "needs `kind: log_sum`"),
        ("verdict: {metrics: [ncp_perplexity]}", "'ncp_perplexity' is unknown"),
        ("verdict: {metrics: [substitute_ranking]}", "needs `evidence.substitute_ranking`"),
        ("{trained_domains: [news], fine_tuned_domains: [arxiv]}", "'arxiv' is unknown"),
        ("catalog: {tasks: {spam: {values: [0]}}}", "one entry for each"),
    ],
)
def test_an_error_names_itself_and_the_nearest_choice(change, message):
    with pytest.raises(InputError, match=message):
        load_preset(change)


def test_a_rate_that_yaml_reads_as_text_is_a_number():
    assert load_preset("fine_tuning: {learning_rate: 1e-3}").fine_tuning.learning_rate == 0.001


def test_a_concept_file_limits_the_sentences_whichever_variants_are_listed():
    assert not load_preset().covering_files
    assert load_preset("roles: {context: file}", "variants: [ntp]").covering_files


def test_the_requirements_and_the_conda_environment_agree_with_the_tested_versions():
    pinned = yaml.safe_load((ROOT / "envs/conceptlab.yaml").read_text())["dependencies"][-1]["pip"]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    versions = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*map(Requirement, project["dependencies"])]
    assert all(versions[each.name] in each.specifier for each in requirements)
    controller_only = {"snakemake", "snakemake-executor-plugin-slurm", "tabulate", "typer"}
    names = {each.name for each in requirements} - controller_only | {"tokenizers"}
    job_extras = ("harness", "mlflow", "openai", "wandb")
    extras = [project["optional-dependencies"][name] for name in job_extras]
    names |= {Requirement(each).name for extra in extras for each in extra}
    assert set(pinned) == {f"{name}=={versions[name]}" for name in names}


@pytest.mark.parametrize("name", ["conceptlab", "vllm"])
def test_conda_environments_have_the_projects_python(name):
    python = yaml.safe_load((ROOT / f"envs/{name}.yaml").read_text())["dependencies"][0]
    assert python == f"python={(ROOT / '.python-version').read_text().strip()}"


def test_vllms_environment_is_not_reused_by_another_python(monkeypatch):
    ours = get_vllm_python(load_preset())
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-311")
    assert get_vllm_python(load_preset()) != ours


def test_the_reference_is_current():
    assert (ROOT / "docs/configuration.md").read_text() == render_reference(), "run `make format`"


def test_importing_the_package_loads_no_torch():
    code = "import sys, conceptlab, conceptlab.config.study; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "src", check=True)


def test_the_constraints_cover_indirect_dependencies():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = {line.partition("==")[0] for line in lines}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pending, seen = [*map(Requirement, project["dependencies"])], set()
    while pending:
        name = canonicalize_name(pending.pop().name)
        if name not in seen:
            seen.add(name)
            needs = map(Requirement, importlib.metadata.requires(name) or [])
            pending += [each for each in needs if not each.marker or each.marker.evaluate()]
    assert "httpcore2" in seen
    assert seen <= pinned
