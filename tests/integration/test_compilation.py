"""The compiled backend, traced on the CPU. `tests/gpu` runs it with Inductor and CUDA graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

from conceptlab.conem.embeddings import ConceptTable
from conceptlab.modeling.lora import LoraLayout
from conceptlab.scoring import flex_attention
from conceptlab.scoring.base_model import BaseModel
from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.prefix_tree import Span
from conceptlab.scoring.scorer import Scorer
from helpers.adapters import assert_equal_to_peft, create_stack, differentiate_scorer
from helpers.model_fixtures import ARCHITECTURE_OPTIONS, create_tiny_model
from helpers.reference import assert_close, sample_spans, score_separately
from helpers.tasks import ROWS, assert_equal_to_generate


@torch.library.custom_op("tests::apply_block_table", mutates_args=())
def apply_block_table(
    visible: torch.Tensor, counts: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor:
    """Hide the blocks that a table does not list. As an operator, it is opaque to the tracer."""
    is_listed = indices[0, 0].argsort(-1) < counts[0, 0, :, None]
    rows, columns = (torch.arange(size) // 128 for size in visible.shape)
    return (visible & is_listed[rows][:, columns]).contiguous()


apply_block_table.register_fake(lambda visible, counts, indices: visible.new_empty(visible.shape))


def attend_densely(query, key, value, score_mod, block_mask, scale, **_):
    """Emulate FlexAttention, which has no backward pass on a CPU, including its block tables."""
    q, k = torch.arange(query.shape[2])[:, None], torch.arange(key.shape[2])[None]
    visible = block_mask.mask_mod(0, 0, q, k)
    visible = apply_block_table(visible, block_mask.kv_num_blocks, block_mask.kv_indices)
    visible = apply_block_table(visible.T, block_mask.q_num_blocks, block_mask.q_indices).T
    groups = query.shape[1] // key.shape[1]
    scores = query @ key.repeat_interleave(groups, 1).mT * scale
    scores = score_mod(scores, 0, 0, q, k) if score_mod else scores
    weights = functional.softmax(scores.masked_fill(~visible, -torch.inf), -1)
    return weights @ value.repeat_interleave(groups, 1)


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setattr(flex_attention, "flex_attention", attend_densely)
    torch._dynamo.reset()
    return CompileCounterWithBackend("aot_eager")


def create_base(model_type, compiler):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    return BaseModel(model.requires_grad_(False), compiler)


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
