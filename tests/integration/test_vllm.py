"""The vLLM backend, which needs an environment of its own: `pytest -m vllm`.

CONCEPTLAB_TEST_VLLM is the Python of one whose engine can start on this machine.
CONCEPTLAB_TEST_VLLM_RELEASE is that of the official release, whose calls are only checked.
"""

import json
import os
import re
import subprocess

import pandas as pd
import pytest

from conceptlab.concepts.backends import vllm_backend, vllm_engine
from conceptlab.concepts.replies import LIST_PATTERN
from conceptlab.config.concepts import LlmSource
from conceptlab.config.training import Model
from conceptlab.data.hub import resolve_model_directory as downloaded
from helpers.studies import Checkout

pytestmark = pytest.mark.vllm
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECK_CALLS = """
import dataclasses, inspect, json, runpy, sys
import vllm, xgrammar
from vllm.config.load import LoadConfig

script, arguments = runpy.run_path(sys.argv[1]), json.loads(sys.argv[2])
options = script["add_device_options"](arguments["engine"])
inspect.signature(vllm.LLM).bind(**options)
model = vllm.EngineArgs(**options).create_model_config()
assert model.max_model_len == options["max_model_len"]
LoadConfig(load_format=options["load_format"])
sampling = script["build_sampling_params"](**arguments["sampling"])
xgrammar.Grammar.from_regex(sampling.structured_outputs.regex)
bound = inspect.signature(vllm.LLM.chat).bind(None, [], sampling, use_tqdm=False)
assert list(bound.arguments) == ["self", "messages", "sampling_params", "use_tqdm"]
assert {"text", "finish_reason"} <= {f.name for f in dataclasses.fields(vllm.CompletionOutput)}
"""


def get_python(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def test_vllm_makes_a_domains_sets_through_the_rule_and_replies_are_reused(
    tmp_path, model_directory
):
    study = Checkout(
        tmp_path,
        model_directory,
        roles={"context": "llm"},
        compute={"vllm_python": get_python("CONCEPTLAB_TEST_VLLM")},
        catalog={"sources": {"llm": {"model": {"name": CHAT_MODEL}}}},
    )
    target = "results/test/concepts/llm/news/sets.parquet"
    study.run("--cores", "1", target)
    replies = pd.read_parquet(study.results / "concepts/llm/news/replies.parquet")
    assert all(
        re.fullmatch(LIST_PATTERN, r) for r in replies.reply[replies.finish_reason == "stop"]
    )
    assert pd.read_parquet(tmp_path / target).members.dropna().map(len).max() > 1
    records = study.read_provenance("concepts/llm/news")
    assert [each["rule"] for each in records if "vllm" in each["packages"]] == ["ask_for_synonyms"]
    study.run("--forcerun", "ask_for_synonyms", "--cores", "1", target)
    assert " 0 prompts are new" in study.read_log("ask_for_synonyms/llm/news")


def test_the_official_release_accepts_our_calls():
    command = [get_python("CONCEPTLAB_TEST_VLLM_RELEASE"), "-c", CHECK_CALLS]
    environment = {**os.environ, "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
    options = vllm_backend.build_options(LlmSource(), str(downloaded(Model(name=CHAT_MODEL))))
    arguments = [vllm_engine.__file__, json.dumps(options)]
    subprocess.run([*command, *arguments], env=environment, check=True)
