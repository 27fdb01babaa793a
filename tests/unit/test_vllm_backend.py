"""The vLLM backend and its engine process, against a stub `vllm` in an environment of its own."""

import json
import subprocess
import sys
import venv
from types import SimpleNamespace

import pandas as pd
import pytest

from conceptlab.concepts.backends import VLLM_PYTHON_VARIABLE, vllm_backend
from conceptlab.concepts.generation import generate_replies
from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError
from conceptlab.pipeline.job_log import is_alive
from conceptlab.store.libraries import query_version
from helpers.studies import wait_until

STUB_FILES = {
    "torch.py": "import types\ncuda = types.SimpleNamespace(is_available=lambda: False)",
    "vllm-0.11.2.dist-info/METADATA": "Name: vllm\nVersion: 0.11.2+cpu\n",
    "vllm/sampling_params.py": "StructuredOutputsParams = dict",
    "vllm/__init__.py": """
import json, os, subprocess, sys, time
from types import SimpleNamespace
SamplingParams = dict

class LLM:
    def __init__(self, **options):
        print("A log line on standard output", flush=True)
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        method = os.environ["VLLM_WORKER_MULTIPROC_METHOD"]
        record = {"pids": [os.getpid(), child.pid], "options": options, "method": method}
        with open(os.environ["STUB_LOG"], "a") as log:
            print(json.dumps(record), file=log)

    def chat(self, chats, sampling, use_tqdm):
        assert sampling["temperature"] == 0 and sampling["structured_outputs"]["regex"]
        texts = [chat[-1]["content"] for chat in chats]
        if any("crash" in text for text in texts):
            exec(os.environ.get("STUB_FAILURE", ""))
        outputs = (SimpleNamespace(text=text, finish_reason="stop") for text in texts)
        return [SimpleNamespace(outputs=[output]) for output in outputs]
""",
}
CLIENT = """
import sys
from conceptlab.concepts.backends.vllm_backend import EngineProcess
engine = EngineProcess(sys.argv[1], {"engine": {}, "sampling": {"max_tokens": 1, "regex": "a"}})
engine.generate_replies([[{"role": "user", "content": "crash"}]])
"""


@pytest.fixture
def stub(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    for name, text in STUB_FILES.items():
        (packages / name).parent.mkdir(exist_ok=True)
        (packages / name).write_text(text)
    python, log = str(tmp_path / "env/bin/python"), tmp_path / "starts.jsonl"
    log.touch()
    monkeypatch.setenv(VLLM_PYTHON_VARIABLE, python)
    monkeypatch.setenv("STUB_LOG", str(log))
    monkeypatch.delenv("VLLM_WORKER_MULTIPROC_METHOD", raising=False)
    monkeypatch.setattr(vllm_backend, "SHARD_SIZE", 2)
    return SimpleNamespace(
        python=python, read_starts=lambda: [*map(json.loads, log.read_text().splitlines())]
    )


def generate(sentences, model_directory, cache):
    source = LlmSource(
        backend="vllm", model={"name": str(model_directory)}, message="{word}|{sentence}"
    )
    targets = pd.DataFrame({"sentence": sentences, "start": 0, "end": 1})
    return generate_replies(targets, source, cache)


def wait_for_exit(stub):
    pids = [pid for start in stub.read_starts() for pid in start["pids"]]
    assert pids
    wait_until(lambda: not any(map(is_alive, pids)), timeout=30)


def test_one_engine_answers_all_shards_and_then_exits(stub, model_directory, tmp_path):
    sentences = ["é\nb", "long " * 2000, "cc", "d", "eeee"]
    replies = generate(sentences, model_directory, tmp_path / "cache")
    assert [*replies.reply] == ["é|é\nb", "", "c|cc", "d|d", "e|eeee"]
    assert [*replies.finish_reason] == ["stop", "prompt_too_long", "stop", "stop", "stop"]
    assert len([*tmp_path.glob("cache/*/*.json")]) == 3
    (start,) = stub.read_starts()
    assert (start["method"], start["options"]["dtype"]) == ("spawn", "float32")
    wait_for_exit(stub)


@pytest.mark.parametrize(("failure", "status"), [("os.kill(os.getpid(), 9)", -9), ("1 / 0", 1)])
def test_a_failed_engine_is_an_error_and_finished_shards_stay(
    stub, model_directory, tmp_path, monkeypatch, failure, status
):
    monkeypatch.setenv("STUB_FAILURE", failure)
    with pytest.raises(InputError, match=f"exit status {status}"):
        generate(["a", "b", "crash"], model_directory, tmp_path / "cache")
    wait_for_exit(stub)
    assert [*generate(["a", "b"], model_directory, tmp_path / "cache").reply] == ["a|a", "b|b"]
    assert len(stub.read_starts()) == 1


def test_a_killed_job_ends_its_busy_engine(stub, monkeypatch):
    monkeypatch.setenv("STUB_FAILURE", "time.sleep(120)")
    monkeypatch.setenv("PYTHONPATH", vllm_backend.__file__.rpartition("/conceptlab/")[0])
    with subprocess.Popen([sys.executable, "-c", CLIENT, stub.python]) as client:
        try:
            wait_until(stub.read_starts, timeout=60)
        finally:
            client.kill()
    wait_for_exit(stub)


def test_a_missing_interpreter_is_named(tmp_path):
    with pytest.raises(InputError, match="absent, cannot be started"):
        vllm_backend.EngineProcess(str(tmp_path / "absent"), {})


def test_the_version_is_that_of_vllms_environment(stub):
    assert query_version("vllm", stub.python) == "0.11.2+cpu"
    assert query_version("absent", stub.python) is None
