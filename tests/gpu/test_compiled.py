"""Training as a worker runs it: deterministic kernels, compiled layers and CUDA graphs."""

import pytest
import torch
from torch._dynamo.utils import counters

from conceptlab.components.spans import Span
from conceptlab.conem.embeddings import ConceptTable
from conceptlab.config.training import Lora, Optimization
from conceptlab.devices.memory import MAX_GRAPHED_NODES
from conceptlab.devices.selection import initialize_gpu
from conceptlab.modeling import loading
from conceptlab.scoring.resident_model import ResidentModel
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
    return ResidentModel.load(model_directory, "nf4", compile_on_gpu=True)


def sample_steps(count):
    """Steps of several bucket sizes, one of them too large for a CUDA graph."""
    sizes = [3, 30, 9, 3, 20, 5, 12][:count]
    return [[example for batch in sample_batches(size) for example in batch] for size in sizes]


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2"])
def test_fp32_equals_peft(tmp_path, tokenizer, model_type):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    base = ResidentModel(model.requires_grad_(False).cuda(), "inductor")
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
    bases = ResidentModel(model, "inductor"), ResidentModel(model)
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
        base = ResidentModel.load(model_directory, "nf4", compile_on_gpu=True)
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


def create_wide_base():
    """Its activations take about 0.2 MB a node, so that the allocator's rounding is small."""
    options = {"hidden_size": 512, "intermediate_size": 4096, "num_hidden_layers": 8}
    model = create_tiny_model("llama", initializer_range=0.02, **options)
    return ResidentModel(model.requires_grad_(False).cuda().bfloat16(), "inductor")


def test_graphs_of_all_buckets_share_one_pool_that_can_be_released():
    base = create_wide_base()
    scorer = base.create_scorer([], base.layout.create_adapter(Lora(), 0))
    graphs = scorer.backend.graphs
    first_pool_bytes = graphs._recorder.pool_bytes
    for length in range(192, MAX_GRAPHED_NODES, 64):
        differentiate_scorer(scorer, [Span((5,) * length, 1)])
    assert len(graphs._graphs) == 22
    assert graphs._recorder.pool_bytes <= 1.25 * first_pool_bytes
    torch.cuda.empty_cache()
    reserved_bytes = torch.cuda.memory_reserved()
    graphs.release()
    torch.cuda.empty_cache()
    assert reserved_bytes - torch.cuda.memory_reserved() > 0.8 * first_pool_bytes


def test_failed_capture_continues_uncompiled(tmp_path, monkeypatch):
    base = ResidentModel(create_tiny_model("llama").requires_grad_(False).cuda(), "inductor")
    (parent, child), reference = create_stack(base, tmp_path)
    scorer = base.create_scorer([parent], child)
    run_bucket = scorer.backend._run_bucket
    # A host synchronization is illegal during a capture.
    monkeypatch.setattr(
        scorer.backend, "_run_bucket", lambda *args: run_bucket(*args) * (1 + args[1].min().item())
    )
    scorer.run_with_fallback(lambda: assert_equal_to_peft(scorer, reference, sample_spans(0, 3)))
    assert base.backend_description.startswith("tree, uncompiled")


def test_out_of_memory_ends_with_quantized_weights(tmp_path, model_directory):
    base = ResidentModel.load(model_directory, "nf4", compile_on_gpu=True)
    adapter, spans = create_random_adapter(base.layout, Lora(), 1), sample_spans(0, 30)
    scorer = base.create_scorer([], adapter)
    expected = differentiate_scorer(scorer, spans)

    def differentiate():
        if base.is_dequantized:
            torch.empty(2**40, device="cuda")
        return differentiate_scorer(scorer, spans)

    for actual, original in zip(scorer.run_with_fallback(differentiate), expected, strict=True):
        assert compute_relative_error(actual, original) < 0.1
    assert base.model.is_quantized
    assert base.backend_description.startswith("tree, uncompiled: the weights stay quantized")
