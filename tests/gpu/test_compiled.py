"""Training as a worker runs it: deterministic kernels, compiled layers and CUDA graphs."""

import pytest
import torch
from torch._dynamo.utils import counters

from conceptlab.conem.embeddings import ConceptTable
from conceptlab.config.training import Lora, Optimization
from conceptlab.modeling import loading
from conceptlab.runtime.devices import initialize_gpu
from conceptlab.scoring.base_model import BaseModel
from conceptlab.scoring.prefix_tree import Span
from conceptlab.training.trainer import Trainer
from helpers.adapters import (
    assert_equal_to_peft,
    compute_relative_error,
    create_stack,
    differentiate_scorer,
    differentiate_separately,
)
from helpers.model_fixtures import ARCHITECTURE_OPTIONS, create_random_adapter, create_tiny_model
from helpers.reference import assert_close, sample_spans
from helpers.tasks import ROWS, assert_equal_to_generate
from helpers.training import InterruptedBatches, raise_interrupt, sample_batches

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    initialize_gpu()


@pytest.fixture(scope="module")
def base(model_directory):
    return BaseModel.load(model_directory, "nf4", compile_on_gpu=True)


def sample_steps(count):
    """Steps of several bucket sizes, one of them too large for a CUDA graph."""
    sizes = [3, 30, 9, 3, 20, 5, 12][:count]
    return [[example for batch in sample_batches(size) for example in batch] for size in sizes]


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2"])
def test_fp32_equals_peft(tmp_path, tokenizer, model_type):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    base = BaseModel(model.requires_grad_(False).cuda(), "inductor")
    (parent, child), reference = create_stack(base, tmp_path)
    scorer = base.create_scorer([parent], child)
    assert base.backend_description == "compiled"
    graph_count = counters["stats"]["unique_graphs"]
    for count in (3, 40, 3, 200):
        assert_equal_to_peft(scorer, reference, sample_spans(count, count))
    assert_equal_to_generate(base.model, tokenizer, list(ROWS.texts[64:]), base.create_scorer())
    assert counters["stats"]["unique_graphs"] == graph_count


def test_bf16_rounds_no_worse_than_peft(tmp_path, base):
    (parent, child), reference = create_stack(base, tmp_path)
    spans = sample_spans(0, 60)
    actual = differentiate_scorer(base.create_scorer([parent], child), spans)
    assert base.backend_description == "compiled"
    rounded = differentiate_separately(reference, spans)
    exact = differentiate_separately(reference.float(), spans)
    for ours, stock, expected in zip(actual, rounded, exact, strict=True):
        assert compute_relative_error(ours, expected) < 2 * compute_relative_error(stock, expected)


def test_concept_embeddings_get_the_uncompiled_gradient():
    spans = [Span((0, -1, -2, *span.tokens), 3) for span in sample_spans(0)]
    table = ConceptTable({"<A:B>": torch.randn(2, 64)}, "concatenation").cuda()
    model = create_tiny_model("gpt2").requires_grad_(False).cuda()
    bases = BaseModel(model, "inductor"), BaseModel(model)
    actual, expected = (
        differentiate_scorer(base.create_scorer(extra_inputs=table), spans) for base in bases
    )
    assert bases[0].backend_description == "compiled"
    assert_close(actual, expected)


@pytest.mark.parametrize("optimizer", ["adamw", "adamw_8bit"])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_the_same_seed_gives_the_same_adapter_resumed_or_not(
    tmp_path, model_directory, base, monkeypatch, optimizer, is_quantized
):
    if is_quantized:
        monkeypatch.setattr(loading, "can_dequantize", lambda model: False)
        base = BaseModel.load(model_directory, "nf4", compile_on_gpu=True)
    steps, parent = sample_steps(7), create_random_adapter(base.layout, Lora(), 1)
    config = Optimization(learning_rate=1e-2, validate_every=2, optimizer=optimizer, keep="best")

    def train(batches, directory):
        adapter = base.layout.create_adapter(Lora(), 0)
        scorer = base.create_scorer([parent], adapter)
        return Trainer(scorer, batches, steps[0], config, directory).train(), adapter.weights

    expected_curve, expected = train(steps, None)
    with pytest.raises(KeyboardInterrupt):
        train(InterruptedBatches(steps, 5, raise_interrupt), tmp_path)
    curve, actual = train(steps, tmp_path)
    assert (base.backend_description == "compiled") != is_quantized
    assert curve[-1]["validation_loss"] < curve[0]["train_loss"] - 0.1
    assert curve == expected_curve
    assert torch.equal(actual, expected)


def test_a_step_has_no_host_synchronization(base):
    steps, config = sample_steps(3), Optimization(optimizer="adamw_8bit")
    scorer = base.create_scorer([], base.layout.create_adapter(Lora(), 0))
    trainer = Trainer(scorer, steps, steps[0], config)
    for batch in steps:
        trainer.train_step(batch)  # captures its graph
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in steps:
            trainer.train_step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(trainer.state_dict()["curve"]) == 6
