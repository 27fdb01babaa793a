"""The backend's Triton kernels, compiled for GPUs that need not be there: `make test-kernels`."""

import itertools
import json
import os
import subprocess
import sys

import pytest

from conceptlab.devices.memory import ModelShape
from helpers.activations import LLAMA_3_8B
from helpers.model_fixtures import ROOT

pytestmark = pytest.mark.kernels
# Each GPU, each head dimension, and the case with the least shared memory to spare.
SAMPLE = [(80, 64, True), (89, 128, True), (89, 256, True), (90, 128, False)]
CASES = [
    pytest.param(
        *case, id=f"sm_{case[0]}-{case[1]}{'-windowed' * case[2]}{'-sample' * (case in SAMPLE)}"
    )
    for case in itertools.product([80, 89, 90], [64, 128, 256], [False, True])
]


@pytest.mark.parametrize(("capability", "head_dim", "is_windowed"), CASES)
def test_training_and_scoring_graphs_compile_and_fit(tmp_path, capability, head_dim, is_windowed):
    command = [sys.executable, "-m", "helpers.gpu_simulation", str(capability), str(head_dim)]
    paths = {"PYTHONPATH": f"{ROOT}/src:{ROOT}/tests", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        command + ["windowed"] * is_windowed, env=os.environ | paths, capture_output=True, text=True
    )
    assert not process.returncode, process.stderr[-4000:]
    result = json.loads(process.stdout)
    kernels, training_count = [*result["shared_bytes"]], result["training_kernel_count"]
    assert any("tem_fused_flex_attention_backward" in name for name in kernels[:training_count])
    assert any("flex_attention" in name for name in kernels[training_count:])
    shared_bytes = max(result["shared_bytes"].values())
    print(f"{shared_bytes} bytes of shared memory; {result['node_bytes']:.0f} saved for a node")
    assert shared_bytes <= result["max_shared_bytes"]
    if not is_windowed:  # a Llama layer
        shape = ModelShape.from_config(LLAMA_3_8B | {"num_hidden_layers": 1})
        assert 0.9 < result["node_bytes"] / shape.count_node_bytes(2, is_compiled=True) <= 1
