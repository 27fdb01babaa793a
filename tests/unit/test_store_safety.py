"""Views, checkpoints, locks and library versions, without a workflow."""

import os
import sys
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from conceptlab.concepts.backends import VLLM_PYTHON_VARIABLE
from conceptlab.errors import InputError
from conceptlab.execution.job import StaleRequestError, execute_request
from conceptlab.files import get_file_format, hash_file
from conceptlab.pipeline.libraries import select_libraries
from conceptlab.pipeline.request import JobRequest
from conceptlab.pipeline.stage import ScoringConfig, StageConfig
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.garbage import find_garbage, find_unneeded_checkpoints
from conceptlab.store.libraries import resolve_versions
from conceptlab.store.lock import lock_study

SCRIPT = """
import os
import sys
from conceptlab.pipeline.stage import StageConfig as Config
from conceptlab.training.checkpoint import CheckpointManager

def run(job, config):
    (path,), checkpoints = job.files["data"], CheckpointManager(job.checkpoint_directory)
    state = checkpoints.load() or {"text": ""}
    for step in range(len(state["text"]), 2):
        if os.environ.get("EDIT_AT_STEP") == str(step):
            path.write_text("b")
        state["text"] += path.read_text()
        checkpoints.save(step, state)
    job.get_output("text").write_text(state["text"])
"""


@pytest.fixture
def job_request(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "data.txt").write_text("a")
    study = str(tmp_path / "results/first")
    values = {
        **{"rule": "r", "key": "k", "action": "run", "script": str(tmp_path / "script.py")},
        **{"study_directory": study, "point_directory": study, "code": "", "dtype": None},
        "outputs": {"text": [f"{study}/out.txt"]},
        "files": {"data": [str(tmp_path / "data.txt")]},
        "file_digests": {"data": [hash_file(tmp_path / "data.txt")]},
    }
    return JobRequest(**{field.name: {} for field in fields(JobRequest)} | values)


def test_a_failed_verification_keeps_valid_checkpoints_and_saves_no_other(
    job_request, tmp_path, monkeypatch
):
    monkeypatch.setenv("EDIT_AT_STEP", "1")
    with pytest.raises(StaleRequestError, match=r"data\.txt"):
        execute_request(job_request, 1)
    assert [path.name for path in tmp_path.rglob("*.pt")] == ["step-00000000.pt"]
    (tmp_path / "data.txt").write_text("a")
    monkeypatch.setenv("EDIT_AT_STEP", "0")  # a resumed job skips this step
    execute_request(job_request, 1)
    assert job_request.first_output.read_text() == "aa"


def test_a_job_fails_if_a_library_changed_after_planning(job_request):
    with pytest.raises(StaleRequestError, match=r"numpy, planned at version 0\.1"):
        execute_request(replace(job_request, libraries={"numpy": "0.1"}), 1)


def test_a_job_verifies_and_records_the_version_in_vllms_environment(
    job_request, tmp_path, monkeypatch
):
    (tmp_path / "vllm-0.11.2.dist-info").mkdir()
    (tmp_path / "vllm-0.11.2.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.11.2\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # only a child process reads it
    monkeypatch.setenv(VLLM_PYTHON_VARIABLE, "")
    request = replace(job_request, vllm_python=sys.executable)
    with pytest.raises(StaleRequestError, match=r"vllm, planned at version 0\.36"):
        execute_request(replace(request, libraries={"vllm": "0.36"}), 1)
    execute_request(replace(request, libraries={"vllm": "0.11"}), 1)
    view = ArtifactStore(tmp_path / "results").read_view(request.first_output)
    assert view.provenance.packages["vllm"] == "0.11.2"
    assert os.environ[VLLM_PYTHON_VARIABLE] == sys.executable


def test_a_write_to_a_view_changes_no_entry_and_no_other_study(job_request, tmp_path):
    second = str(tmp_path / "results/second")
    outputs = {"text": [f"{second}/out.txt"]}
    execute_request(job_request, 1)
    execute_request(replace(job_request, study_directory=second, outputs=outputs), 1)
    job_request.first_output.write_text("edited")
    paths = filter(Path.is_file, tmp_path.rglob("out.txt"))
    assert sorted(path.read_text() for path in paths) == ["aa", "aa", "edited"]


def test_gc_lists_only_old_checkpoints_that_no_planned_job_needs(tmp_path):
    directories = {
        name: tmp_path / "study/resume" / name / "hash/checkpoints"
        for name in ("planned", "unplanned", "recent")
    }
    for name, directory in directories.items():
        directory.mkdir(parents=True)
        if name != "recent":
            os.utime(directory, (0, 0))
    garbage = find_unneeded_checkpoints(tmp_path / "study", [str(tmp_path / "study/planned")])
    assert [path for path, _ in garbage] == [directories["unplanned"]]
    assert find_garbage(ArtifactStore(tmp_path), []) == []


def test_a_lock_excludes_only_its_own_study_until_it_is_released(tmp_path):
    with (
        lock_study(tmp_path / "first"),
        lock_study(tmp_path / "second"),
        pytest.raises(InputError, match="cannot be locked"),
        lock_study(tmp_path / "first"),
    ):
        pass
    with lock_study(tmp_path / "first"):
        assert not (tmp_path / "first").exists()


@pytest.mark.parametrize(
    ("name", "expected"), [("a.v2.TSV", ".tsv"), ("a.jsonl.gz", ".jsonl.gz"), ("a", "")]
)
def test_file_formats(name, expected):
    assert get_file_format(Path(name)) == expected


def test_libraries_follow_imports_and_include_their_backends():
    versions = resolve_versions(["json", "tqdm", "not_installed", "sklearn", "transformers"])
    assert set(versions) == {"scikit_learn", "scipy", "numpy", "transformers", "tokenizers"}
    assert all(version.count(".") == 1 for version in versions.values())


def test_libraries_are_those_of_the_jobs_environment(tmp_path):
    class VllmConfig(StageConfig):
        def needs_vllm(self):
            return True

    directory = tmp_path / "lib/python3.11/site-packages/vllm-0.11.2.dist-info"
    directory.mkdir(parents=True)
    (directory / "METADATA").write_text("Name: vllm\nVersion: 0.11.2+cpu\n")
    study = SimpleNamespace(compute=SimpleNamespace(vllm_python=str(tmp_path / "bin/python")))
    expected = resolve_versions(["numpy"]) | {"vllm": "0.11"}
    assert select_libraries(VllmConfig(), frozenset({"numpy", "vllm"}), study, False) == expected
    assert select_libraries(VllmConfig(), frozenset({"vllm"}), study, True) == {"vllm": "0.11"}
    quantized = ScoringConfig.model_construct(quantization="nf4")
    assert "bitsandbytes" in select_libraries(quantized, frozenset(), study, False)
