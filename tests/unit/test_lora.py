"""Flat adapters against PEFT."""

import pytest
import torch

from conceptlab.config.training import Lora, Optimization
from conceptlab.errors import InputError
from conceptlab.modeling import loading, lora
from conceptlab.modeling.adapters import read_adapter, write_adapter
from conceptlab.modeling.loading import load_model
from conceptlab.modeling.lora import LoraLayout
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.trainer import Trainer
from helpers.adapters import assert_equal_to_peft, create_stack
from helpers.model_fixtures import (
    add_peft_lora,
    create_random_adapter,
    create_tiny_model,
    save_model,
)
from helpers.reference import assert_close, list_trainable, sample_spans, score_separately
from helpers.training import sample_batches


def keep_quantized(monkeypatch):
    """Simulate a GPU that is too small for dequantized weights."""
    monkeypatch.setattr(loading, "can_dequantize", lambda model: False)
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_initialization_equals_pefts(model_type):
    reference = add_peft_lora(create_tiny_model(model_type), Lora(rank=4), seed=3)
    adapter = LoraLayout(create_tiny_model(model_type)).create_adapter(Lora(rank=4), seed=3)
    assert torch.equal(adapter.weights, torch.cat([w.flatten() for w in list_trainable(reference)]))


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_a_stack_equals_pefts_and_leaves_the_base_unchanged(
    tmp_path, monkeypatch, model_type, is_merged
):
    monkeypatch.setattr(lora, "MAX_MERGED_PARAMETERS", 10**9 * is_merged)
    base, spans = (
        ResidentModel(create_tiny_model(model_type).requires_grad_(False)),
        sample_spans(0),
    )
    before = base.create_scorer().score_spans(spans)
    (parent, child), reference = create_stack(base, tmp_path)
    parent = read_adapter(base.layout, tmp_path / "adapter0")
    for budget in (8, 1000):
        assert_equal_to_peft(
            base.create_scorer([parent], child, token_budget=budget), reference, spans
        )
    assert base.create_scorer().score_spans(spans) == before


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_dequantized_nf4_equals_nf4(tmp_path, tokenizer, monkeypatch, model_type):
    directory, spans = save_model(tmp_path, tokenizer, model_type=model_type), sample_spans(0)
    plain, dequantized = (load_model(directory, quantization) for quantization in ("none", "nf4"))
    keep_quantized(monkeypatch)
    expected = score_separately(load_model(directory, "nf4"), spans)
    assert_close(Scorer(dequantized).compute_log_probs(spans), expected)
    assert (Scorer(plain).compute_log_probs(spans) - expected).abs().max() > 0.1


@pytest.mark.parametrize(("quantization", "is_quantized"), [("none", 0), ("nf4", 0), ("nf4", 1)])
def test_a_stack_starts_as_its_parent_and_trains_only_the_new_adapter(
    tmp_path, model_directory, monkeypatch, quantization, is_quantized
):
    if is_quantized:
        keep_quantized(monkeypatch)
    base, spans = ResidentModel.load(model_directory, quantization), sample_spans(0)
    assert any(type(m).__name__ == "Linear4bit" for m in base.model.modules()) == is_quantized
    assert len(base.layout.projections) == 2 * 7
    parent = create_random_adapter(base.layout, Lora(), seed=0)
    child = base.layout.create_adapter(Lora(), seed=1)
    scorer, parent_scores = (
        base.create_scorer([parent], child),
        base.create_scorer([parent]).score_spans(spans),
    )
    assert_close(scorer.compute_log_probs(spans), torch.tensor([s.log_prob for s in parent_scores]))

    batch = sample_batches(1)[0]
    config = Optimization(learning_rate=1e-2, optimizer="adamw_8bit")
    curve = Trainer(scorer, [batch] * 5, batch, config).train()

    assert curve[-1]["validation_loss"] < curve[0]["train_loss"] - 0.1
    assert base.create_scorer([parent]).score_spans(spans) == parent_scores
    write_adapter(base.layout, child, tmp_path, "tiny")
    reloaded = base.create_scorer([parent, read_adapter(base.layout, tmp_path)])
    assert_close(reloaded.compute_log_probs(spans), scorer.compute_log_probs(spans))


@pytest.mark.parametrize("options", [{"num_hidden_layers": 3}, {"intermediate_size": 32}])
def test_an_adapter_for_other_layers_is_rejected(tmp_path, options):
    layout = LoraLayout(create_tiny_model())
    write_adapter(layout, layout.create_adapter(Lora(), 0), tmp_path, "tiny")
    with pytest.raises(InputError, match="does not match"):
        read_adapter(LoraLayout(create_tiny_model(**options)), tmp_path)
