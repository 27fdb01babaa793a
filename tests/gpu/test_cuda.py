"""The CUDA path. fp32 must equal separate passes, and bf16 must round no worse than they do."""

import pandas as pd
import pytest
import torch

from conceptlab.components.spans import Span
from conceptlab.conem.probes import train_probes
from conceptlab.config.conem import Probes
from conceptlab.config.training import FineTuning, Lora
from conceptlab.downstream.fine_tuning import fine_tune
from conceptlab.downstream.prompts import PromptEncoder
from conceptlab.modeling import loading
from conceptlab.modeling.loading import load_model
from conceptlab.scoring.scorer import Scorer
from conceptlab.scoring.self_check import VERIFIED_MODEL_TYPES
from helpers.adapters import compute_relative_error
from helpers.model_fixtures import (
    ARCHITECTURE_OPTIONS,
    add_peft_lora,
    create_tiny_model,
    randomize_adapters,
    save_model,
)
from helpers.reference import (
    assert_equal_to_separate_passes,
    pop_gradients,
    sample_spans,
    score_separately,
)
from helpers.tasks import ROWS, TEMPLATE, assert_equal_to_generate

pytestmark = pytest.mark.gpu
GPU = "cuda"


def create_adapted_model(model_type, dtype):
    """bf16 holds its weights exactly. The adapter is in fp32 either way, as PEFT makes it."""
    base = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    for weight in base.parameters():
        weight.data = weight.data.bfloat16().to(dtype)
    return randomize_adapters(add_peft_lora(base, Lora(rank=4), seed=0)).to(GPU)


@pytest.mark.parametrize("model_type", VERIFIED_MODEL_TYPES)
def test_fp32_equals_separate_passes(model_type):
    spans = sample_spans(1, count=40)
    assert_equal_to_separate_passes(
        create_adapted_model(model_type, torch.float32), spans, [20, 10_000]
    )


@pytest.mark.parametrize("model_type", VERIFIED_MODEL_TYPES)
def test_bf16_rounds_no_worse_than_separate_passes(model_type):
    # Every block of the pack adds to the gradient of the shared start's keys.
    start = tuple(range(10, 40))
    spans = [Span(start + s.tokens, len(start) + s.start) for s in sample_spans(2, 200, 60)]

    def differentiate(dtype, score):
        model = create_adapted_model(model_type, dtype)
        scores = score(model, spans)
        scores.mean().backward()
        return scores.detach(), pop_gradients(model)

    exact, stock = (
        differentiate(dtype, score_separately) for dtype in (torch.float32, torch.bfloat16)
    )
    ours = differentiate(
        torch.bfloat16, lambda model, spans: Scorer(model).compute_log_probs(spans)
    )
    for actual, rounded, expected in zip(ours, stock, exact, strict=True):
        assert compute_relative_error(actual, expected) < 2 * compute_relative_error(
            rounded, expected
        )


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_answers_equal_plain_generate(tokenizer, encoder, model_type):
    model = add_peft_lora(create_tiny_model(model_type), Lora(), seed=0).to(GPU)
    assert_equal_to_generate(model, tokenizer, list(ROWS.texts[64:]))
    settings = FineTuning(steps=30, learning_rate=1e-2)
    fine_tune(Scorer(model), PromptEncoder(encoder, TEMPLATE), ROWS, config=settings, seed=0)
    answers = assert_equal_to_generate(model, tokenizer, list(ROWS.texts[64:]))
    assert answers.prediction.notna().mean() > 0.8


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_nf4_dequantized_equals_nf4(tmp_path, tokenizer, monkeypatch, model_type):
    directory, spans = save_model(tmp_path, tokenizer, model_type=model_type), sample_spans(0)
    plain, dequantized = (
        Scorer(load_model(directory, q)).compute_log_probs(spans) for q in ("none", "nf4")
    )
    monkeypatch.setattr(loading, "can_dequantize", lambda model: False)
    quantized = Scorer(load_model(directory, "nf4")).compute_log_probs(spans)
    assert (
        compute_relative_error(dequantized, quantized)
        < compute_relative_error(plain, quantized) / 4
    )


@pytest.mark.parametrize("hidden_units", [None, 5])
def test_probes_equal_those_of_the_cpu(hidden_units):
    torch.manual_seed(0)
    states = (torch.randn(2, 3, 14, 8) + torch.randn(2, 3, 1, 8) / 2).double()
    settings = Probes(epochs=[1, 3], batch_sizes=[4], hidden_units=hidden_units)
    on_cpu, on_gpu = (
        pd.DataFrame(train_probes(states.to(device), "abc", settings, 0, shuffled=True))
        for device in ("cpu", GPU)
    )
    pd.testing.assert_frame_equal(on_gpu, on_cpu)
