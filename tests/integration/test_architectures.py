"""Every causal architecture of the installed transformers, against its own forward pass."""

import pytest
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from conceptlab.components.spans import Span
from conceptlab.conem.embeddings import ConceptTable
from conceptlab.errors import InputError
from conceptlab.modeling.export import export_merged
from conceptlab.modeling.loading import load_model
from conceptlab.scoring.decoding import DecodeRequest, decode_options
from conceptlab.scoring.resident_model import ResidentModel
from helpers.adapters import assert_equal_to_peft, create_stack, differentiate_scorer
from helpers.architectures import create_any_model
from helpers.reference import assert_close, sample_spans, score_separately

LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": 24,
}
FAMILIES = [
    *((name, {}, "tree") for name in ("olmo3", "smollm3", "ministral", "qwen3_moe", "mixtral")),
    *((name, {}, "tree") for name in ("gpt_oss", "gemma4_text", "gemma3", "mistral3")),
    ("llama4_text", {"attn_temperature_tuning": False}, "tree"),
    ("llama4_text", {"floor_scale": 8}, "padded"),
    *((name, {}, "padded") for name in ("qwen3_5_text", "lfm2", "mamba")),
    ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 24}, "padded"),
]
# These are bidirectional, or their output depends on the length of the input.
REFUSED = {"cpmant", "prophetnet", "xlm", "xlnet"}
# These are refused by their config.
NOT_LOADED = {"musicgen", "musicgen_melody", "whisper"}
# The self-check rejects the tree backend for these. Every other type must get it.
PADDED = """
    axk2 bamba bart bert big_bird bigbird_pegasus blenderbot blenderbot-small bloom camembert
    data2vec-text deepseek_v32 deepseek_v4 doge electra ernie falcon_h1 falcon_mamba git glm_moe_dsa
    gpt_neo gpt_neox_japanese granitemoehybrid hy_v4 inkling2_loop_text inkling2_text inkling_text
    jamba lara_mini lfm2 lfm2_moe lfm3 llama4 llama4_text mamba mamba2 marian mbart megatron-bert
    minicpm3 minimax modernbert-decoder mpt mvp nemotron_h olmo_hybrid openai-gpt pegasus plbart
    qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_next qwen4 qwen4_moe qwen4_moe_text
    qwen4_text recurrent_gemma rembert roberta roberta-prelayernorm roc_bert roformer rwkv trocr
    xglm xlm-roberta xlm-roberta-xl xlstm zamba2
""".split()  # noqa: SIM905
# The generic sizes do not fit these. Each must fail with this error, or else leave the list.
NO_TINY_CONFIG = {
    "AttributeError": ["dbrx"],
    "ImportError": ["gemma3n"],
    "KeyError": ["cohere_compass_text"],
    "RuntimeError": ["bailing_hybrid", "kimi_linear", "mimo_v2_flash"],
    "StrictDataclassClassValidationError": [
        "dots3_note",
        "dots3_note_text",
        "gemma4_assistant",
        "kolibri1_1",
        "zaya",
    ],
    "TypeError": ["deepseek_v2", "dots1", "nemotron", "qwen4_exp", "qwen4_exp_text"],
    "ValueError": ["blt", "gemma4_unified_assistant", "reformer", "xmod", "zamba"],
}


def sample_ordinary_spans(seed, count):
    """Avoid the padding id, which some models treat specially."""
    return [Span(tuple(t + 5 for t in s.tokens), s.start) for s in sample_spans(seed, count)]


@pytest.mark.parametrize("model_type", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_scores_and_gradients_equal_separate_passes_or_the_model_is_refused(tmp_path, model_type):
    if model_type in NOT_LOADED:
        with pytest.raises(InputError, match="causal"):
            create_any_model(model_type)
        return
    for error_name, model_types in NO_TINY_CONFIG.items():
        if model_type in model_types:
            with pytest.raises(check=lambda error, name=error_name: type(error).__name__ == name):
                create_any_model(model_type)
            pytest.skip(f"no tiny config: {error_name}")
    model = create_any_model(model_type)
    if model_type in REFUSED:
        with pytest.raises(InputError, match="causal"):
            ResidentModel(model)
        return
    base = ResidentModel(model)
    (adapter,), reference = create_stack(base, tmp_path, ranks=[2])
    scorer = base.create_scorer([], adapter, token_budget=60)
    assert base.backend_description == ("padded" if model_type in PADDED else "tree")
    assert_equal_to_peft(scorer, reference, sample_ordinary_spans(1, 4))


@pytest.mark.parametrize(("model_type", "options", "backend"), FAMILIES)
def test_a_family_trains_decodes_and_exports(tmp_path, model_type, options, backend):
    create_any_model(model_type, **options).save_pretrained(tmp_path / "base")
    base, spans = ResidentModel.load(tmp_path / "base"), sample_ordinary_spans(1, 8)
    (parent, child), reference = create_stack(base, tmp_path)
    scorer = base.create_scorer([parent], child, token_budget=40)
    assert base.backend_description == backend
    assert_equal_to_peft(scorer, reference, spans)

    prompts = [span.tokens for span in spans[:4]]
    requests = [DecodeRequest(p, [Span((*p, t, 7), len(p)) for t in (8, 9)]) for p in prompts]
    for request, result in zip(
        requests, decode_options(scorer, requests, 3, lambda path: len(path) >= 3), strict=True
    ):
        best = score_separately(reference, request.options).max().item()
        assert max(score.log_prob for score in result.scores) == pytest.approx(best, abs=2e-3)
        if model_type != "phi3":  # its greedy path is scored at the length of the longest answer
            path = request.prompt
            for _ in range(3):
                path += (reference(input_ids=torch.tensor([path])).logits[0, -1].argmax().item(),)
            assert result.greedy_tokens == path[-3:]

    stack = [tmp_path / "adapter0", tmp_path / "adapter1"]
    export_merged(tmp_path / "base", "none", stack, tmp_path / "merged")
    merged = load_model(tmp_path / "merged")
    assert_close(score_separately(merged, spans), score_separately(reference, spans).detach(), 2e-3)


@pytest.mark.parametrize(("model_type", "options", "backend"), FAMILIES)
def test_a_family_takes_concept_embeddings(model_type, options, backend):
    base = ResidentModel(create_any_model(model_type, **options))
    embedding = base.model.get_input_embeddings()(torch.tensor([0]))  # the id of an extra token
    table = ConceptTable({"<A:B>": embedding}, "concatenation")
    scorer, tails = base.create_scorer(extra_inputs=table), [(6, 7, 8), (6, 9), (10, 11, 12, 13)]
    scores, gradient = differentiate_scorer(scorer, [Span((5, -1, *tail), 2) for tail in tails])
    assert_close(scores, score_separately(base.model, [Span((5, 0, *t), 2) for t in tails]))
    assert gradient.norm() > 0
    states = scorer.compute_layer_states([(5, -1, *tail) for tail in tails], 1, final_norm=True)
    own = base.model(input_ids=torch.tensor([(5, 0, *tails[1])]), output_hidden_states=True)
    assert_close(states[-1, 1], own.hidden_states[-1][0, -1])
    assert len(states) == 4


@pytest.mark.parametrize(
    ("model_type", "options"), [("bert", {"is_decoder": False}), ("llama", {"is_causal": False})]
)
def test_a_bidirectional_model_is_refused(model_type, options):
    with pytest.raises(InputError, match="causal"):
        ResidentModel(create_any_model(model_type, **options))
