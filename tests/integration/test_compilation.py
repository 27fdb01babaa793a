"""The compiled backend, traced on the CPU. `tests/gpu` runs it with Inductor and CUDA graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from conceptlab.components.spans import Span
from conceptlab.conem.embeddings import ConceptTable
from conceptlab.modeling.lora import LoraLayout
from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.scorer import Scorer
from helpers.adapters import assert_equal_to_peft, create_stack, differentiate_scorer
from helpers.compilation import create_base
from helpers.model_fixtures import create_tiny_model
from helpers.reference import assert_close, sample_spans, score_separately
from helpers.tasks import ROWS, assert_equal_to_generate


def test_two_graphs_serve_all_pack_sizes_and_adapters(tmp_path, compiler, tokenizer):
    base = create_base("llama", compiler)
    for seed, (ranks, count) in enumerate([((4,), 3), ((16, 16), 40), ((8, 4), 90)]):
        (*frozen, trainable), reference = create_stack(base, tmp_path / str(seed), ranks, seed)
        scorer = base.create_scorer(frozen, trainable)
        assert base.backend_description == "compiled"
        assert_equal_to_peft(scorer, reference, sample_spans(seed, count))
    assert_equal_to_generate(base.model, tokenizer, list(ROWS.texts), base.create_scorer())
    assert compiler.frame_count == 2


@pytest.mark.parametrize("model_type", ["gpt2", "gemma2"])
def test_transposed_layers_windows_and_soft_caps(tmp_path, compiler, model_type):
    base = create_base(model_type, compiler)
    (parent, child), reference = create_stack(base, tmp_path)
    assert_equal_to_peft(base.create_scorer([parent], child), reference, sample_spans(0, 30))
    assert base.backend_description == "compiled"


def test_extra_embeddings_get_the_uncompiled_gradient(compiler):
    spans = [Span((0, -1, -2, *span.tokens), 3) for span in sample_spans(0)]
    table = ConceptTable({"<A:B>": torch.randn(2, 64)}, "concatenation")
    bases = create_base("gpt2", compiler), create_base("gpt2", None)
    actual, expected = (
        differentiate_scorer(base.create_scorer(extra_inputs=table), spans) for base in bases
    )
    assert bases[0].backend_description == "compiled"
    assert_close(actual, expected)


def test_a_compiler_that_is_missing_or_wrong_is_not_used(compiler, caplog):
    def raise_missing(graph, inputs):
        raise RuntimeError("Failed to find C compiler")

    def compile_wrongly(graph, inputs):
        return lambda *args: [1.1 * output for output in graph(*args)]

    spans = sample_spans(0)
    for backend, cause in ((raise_missing, "RuntimeError"), (compile_wrongly, "differ")):
        base = create_base("llama", backend)
        assert_close(
            base.create_scorer().compute_log_probs(spans), score_separately(base.model, spans)
        )
        assert base.backend_description.startswith("tree, uncompiled")
        assert cause in base.backend_description
        assert "Running uncompiled" in caplog.text


@torch.no_grad()
def test_flex_attention_itself_gives_the_reference_scores():
    """Scoring needs no backward pass, so it runs the real operator, as Dynamo captures it."""
    torch._dynamo.reset()
    compiler = CompileCounterWithBackend("aot_eager")
    model = create_tiny_model("mistral", sliding_window=5).requires_grad_(False)
    scorer = Scorer(CompiledBackend(model, LoraLayout(model), compiler))
    for spans in (sample_spans(0, 5), sample_spans(1, 60)):
        assert_close(scorer.compute_log_probs(spans), score_separately(model, spans))
    assert compiler.frame_count == 1
