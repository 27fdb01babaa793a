"""`ConceptTrainer` on two ranks against one, with DDP and with FSDP2, in one launch."""

import os
import subprocess
import sys

import pytest
import torch

from helpers.concept_trainer import assert_same_steps
from helpers.concept_trainer_ranks import CASES, run_case
from helpers.model_fixtures import ROOT


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    paths = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *("-m", "helpers.concept_trainer_ranks", str(directory)),
    ]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run(command, env=os.environ | variables, check=True, timeout=900)
    return torch.load(directory / "results.pt")


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_equal_one(tmp_path, tokenizer, results, name):
    expected = run_case(tmp_path, tokenizer, name)
    for strategy, wrapper in [("ddp", "DistributedDataParallel"), ("fsdp", "FSDP")]:
        actual = results[f"{strategy}-{name}"]
        assert actual["wrapper"].startswith(wrapper)
        assert_same_steps(actual["steps"], expected["steps"])
        assert actual["metrics"] == pytest.approx(expected["metrics"], rel=2e-5)


def test_resumed_fsdp_run_equals_uninterrupted_run(results):
    assert_same_steps(results["fsdp-resumed"]["steps"], results["fsdp-adapter"]["steps"])
