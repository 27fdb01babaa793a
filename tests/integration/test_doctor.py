"""`conceptlab doctor`, and what `conceptlab plan` knows before and after it."""

import re
import subprocess
import sys

import pytest
import yaml

from conceptlab.cli import main
from conceptlab.cli.doctor import describe_diagnosis
from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.pipeline import costs
from helpers.model_fixtures import ROOT


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(model, *arguments):
        config = {"study": "mine", "model": {"name": str(model)}, "quantization": "none"}
        config |= {"parts": ["ncp"], "variants": ["ntp"], "compute": {"threads": 1}}
        (tmp_path / "conceptlab.yaml").write_text(yaml.safe_dump(config))
        main(arguments)
        return capsys.readouterr().out

    return run


def find_row(output, rule):
    return re.search(rf"^{rule} .*", output, re.MULTILINE)[0]


def test_doctor_needs_no_data_and_gives_plan_its_throughput(run_command, model_directory, tmp_path):
    assert find_row(run_command(model_directory, "plan"), "post_train").endswith("assumed")
    output = run_command(model_directory, "doctor")
    names = "disk device compiler self-check backend training resume memory speed"
    assert re.findall(r"^ok +(\S+)", output, re.MULTILINE) == names.split()
    assert "packs of 1024 nodes" in output
    assert find_row(run_command(model_directory, "plan"), "post_train").endswith("this site")

    faults = {
        "compile_error": "the gradients differ",
        "compiler_error": "Install gcc.",
        "vllm": {"error": "No module named vllm"},
        "is_resumable": False,
    }
    diagnosis = read_json(tmp_path / "results/mine/doctor/diagnosis.json")
    failed = [
        check.name for check in describe_diagnosis(diagnosis | faults) if not check.has_passed
    ]
    assert failed == ["compiler", "vLLM", "self-check", "resume"]


def test_doctor_fails_with_the_cause(run_command, tmp_path, capsys):
    (tmp_path / "model").mkdir()
    with pytest.raises(SystemExit):
        run_command(tmp_path / "model", "doctor")
    assert re.search(r"FAILED +trial.*config\.json", capsys.readouterr().out, re.DOTALL)


def test_plan_reads_a_models_size_from_the_hub_or_says_that_it_is_unknown(run_command, monkeypatch):
    def refuse(model):
        raise InputError("no network")

    monkeypatch.setattr(costs, "read_model_config", refuse)
    output = run_command("org/absent", "plan")
    assert "The size of org/absent is unknown (no network)." in output
    assert all("unknown" in find_row(output, name) for name in ("post_train", "total"))
    assert "taken from its name, 7 billion" in run_command("org/absent-7B", "plan")

    config = {"n_embd": 768, "n_layer": 6, "n_head": 12, "vocab_size": 50257}
    monkeypatch.setattr(costs, "read_model_config", lambda model: config)
    output = run_command("org/absent", "plan")
    assert "unknown" not in output
    assert int(find_row(output, "post_train").split()[-4]) < 10  # RAM, GB


def test_a_local_run_leaves_the_slurm_plugin_as_it_is(tmp_path):
    code = (
        "import snakemake_executor_plugin_slurm as plugin, snakemake.cli as cli, atexit\n"
        "atexit.register(lambda: print(plugin.Executor.run_job.__module__))\n"
        f"cli.main(['-s', '{ROOT}/Snakefile', '-n', '-q', 'all', '--', 'doctor'])"
    )
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert process.stdout.split()[-1] == b"snakemake_executor_plugin_slurm"
