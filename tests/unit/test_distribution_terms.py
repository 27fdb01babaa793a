"""`DistributionTerm` against separate passes through the model."""

import copy
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from peft import PeftModel

from conceptlab.config.training import Lora
from conceptlab.devices.gpus import RENDEZVOUS_VARIABLE
from conceptlab.errors import InputError
from conceptlab.modeling.adapters import write_adapter
from conceptlab.scoring.backend import TreeBackend
from conceptlab.scoring.padded_backend import PaddedBackend
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.trainer import Example, run_forward_backward
from helpers.compilation import create_base
from helpers.distribution_terms import compute_adapter_gradient, compute_naive_loss, sample_terms
from helpers.model_fixtures import ROOT, create_tiny_model
from helpers.reference import assert_close, pop_gradients


@pytest.mark.parametrize("budget", [1, 20, 1000])
@pytest.mark.parametrize("backend_type", [TreeBackend, PaddedBackend])
def test_full_weights_give_the_naive_loss_and_gradient(backend_type, budget):
    model, terms = create_tiny_model(), sample_terms(budget)
    base = copy.deepcopy(model).requires_grad_(False)
    for parameter in model.parameters():
        parameter.data *= 1.5
    examples = [Example(terms, sum(term.spans[0].length for term in terms))]
    expected = compute_naive_loss(model, base, terms) / examples[0].token_count
    expected.backward()
    gradients = pop_gradients(model)
    scorer = Scorer(backend_type(model), budget)
    scorer.frozen_base, scorer.backend.head.chunk_size = backend_type(base), 12
    assert_close(run_forward_backward(scorer, examples), expected.detach(), 1e-4)
    assert_close(pop_gradients(model), gradients, 1e-4)
    with torch.no_grad():
        assert_close(run_forward_backward(scorer, examples), expected.detach(), 1e-4)


def test_base_of_an_adapter_is_the_model_without_it(tmp_path):
    base, terms = ResidentModel(create_tiny_model().requires_grad_(False)), sample_terms(0)
    adapter = base.layout.create_adapter(Lora(rank=4), seed=0)
    adapter.weights.data.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    write_adapter(base.layout, adapter, tmp_path, "base")
    model = PeftModel.from_pretrained(create_tiny_model(), tmp_path, is_trainable=True)
    expected = compute_naive_loss(model, base.model, terms)
    expected.backward()
    loss, gradient = compute_adapter_gradient(base, terms, 1000)
    assert_close(loss, expected.detach(), 1e-4)
    assert_close(gradient, pop_gradients(model), 1e-4)


def test_compiled_backend_with_graphs_equals_the_tree(compiler):
    compiled, terms = create_base("llama", compiler), sample_terms(0)
    actual = compute_adapter_gradient(compiled, terms, 20)
    assert compiled.backend_description == "compiled"
    expected = compute_adapter_gradient(create_base("llama", None), terms, 20)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-4)


def test_two_ranks_equal_one(tmp_path):
    environment = os.environ | {
        RENDEZVOUS_VARIABLE: str(tmp_path / "rendezvous"),
        "WORLD_SIZE": "2",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-m", "helpers.distribution_terms"]
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            process = subprocess.Popen(
                command, cwd=ROOT / "tests", env=environment | {"RANK": rank}
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [process.wait(timeout=300) for process in processes] == [0, 0]


def test_no_distribution_is_saved_for_the_backward_pass():
    model = create_tiny_model(vocab_size=1009)
    scorer, shapes = Scorer(model), []
    scorer.frozen_base = TreeBackend(copy.deepcopy(model))

    def record_shape(tensor):
        shapes.append(tensor.shape)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_shape, lambda tensor: tensor):
        (loss,) = scorer.iter_losses(sample_terms(0))
    assert loss.requires_grad
    assert shapes
    assert not [shape for shape in shapes if 1009 in shape]


def test_trainable_model_is_not_its_own_base():
    with pytest.raises(InputError, match="no `frozen_base`"):
        next(Scorer(create_tiny_model()).iter_losses(sample_terms(0)))
