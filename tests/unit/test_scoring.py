import random

import peft
import pytest
import torch

import conceptlab
from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.config.training import Lora
from conceptlab.devices import selection as devices
from conceptlab.errors import InputError
from conceptlab.modeling.loading import load_model
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring import lm_head
from conceptlab.scoring.decoding import DecodeRequest, decode_options
from conceptlab.scoring.packing import split_into_packs
from conceptlab.scoring.prefix_tree import build_tree
from conceptlab.scoring.scorer import Scorer
from conceptlab.scoring.self_check import VERIFIED_MODEL_TYPES
from helpers.model_fixtures import (
    ARCHITECTURE_OPTIONS,
    add_peft_lora,
    create_tiny_model,
    randomize_adapters,
    train_tokenizer,
)
from helpers.reference import (
    assert_close,
    assert_equal_to_separate_passes,
    sample_spans,
    score_naively,
    score_separately,
)


@pytest.mark.parametrize("adapter", [False, True])
@pytest.mark.parametrize("model_type", VERIFIED_MODEL_TYPES)
def test_every_architecture_equals_its_own_forward_pass(model_type, adapter):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    if adapter:
        model = randomize_adapters(add_peft_lora(model, Lora(rank=4), seed=0))
    assert_equal_to_separate_passes(model, sample_spans(1), [40, 10_000])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_either_library_of_matmuls_gives_the_same(model_type, onednn, monkeypatch):
    monkeypatch.setattr(devices, "USE_ONEDNN", onednn)
    model = randomize_adapters(add_peft_lora(create_tiny_model(model_type), Lora(rank=4), seed=0))
    assert_equal_to_separate_passes(model, sample_spans(1), [40])


@pytest.mark.parametrize("seed", range(6))
def test_any_token_budget_and_head_chunk_gives_the_same(seed, monkeypatch):
    monkeypatch.setitem(lm_head.MAX_CHUNK_LOGITS, "cpu", 600 * 7)
    model = randomize_adapters(add_peft_lora(create_tiny_model(), Lora(rank=4), seed))
    assert_equal_to_separate_passes(model, sample_spans(seed), [1, 17, 64, 65, 10_000])


@pytest.mark.parametrize(("seed", "model_type"), list(enumerate(VERIFIED_MODEL_TYPES)))
def test_the_search_finds_the_likeliest_span_and_leaves_some_unread(seed, model_type):
    model, generator = (
        create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {})),
        random.Random(seed),
    )
    endings = [(*generator.choices(range(2, 40), k=generator.randint(0, 3)), 1) for _ in range(12)]
    prompts = [span.tokens for span in sample_spans(seed, count=8)]
    groups = [[Span(prompt + ending, len(prompt)) for ending in endings] for prompt in prompts]
    with torch.no_grad():
        expected = [score_separately(model, group) for group in groups]
    for budget in (7, 10_000):
        scorer, unread = Scorer(model, budget), 0
        answers = decode_options(
            scorer, [*map(DecodeRequest, prompts, groups, strict=True)], 4, lambda path: True
        )
        result = [each.scores for each in answers]
        for group, span_scores, scores in zip(groups, result, expected, strict=True):
            bounds = torch.tensor([span_score.log_prob for span_score in span_scores])
            assert_close(bounds.max(), scores.max())
            assert_close(scores[bounds.argmax()], scores.max())
            assert (bounds > scores - 1e-3).all()
            for part, whole in zip(span_scores, Scorer(model).score_spans(group), strict=True):
                assert part.greedy_tokens == whole.greedy_tokens[: len(part.greedy_tokens)]
                unread += len(whole.greedy_tokens) - len(part.greedy_tokens)
        assert unread


@pytest.mark.parametrize(("seed", "model_type"), list(enumerate(VERIFIED_MODEL_TYPES)))
def test_greedy_paths_equal_a_full_pass_for_each_token(seed, model_type):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}))
    prompts = [span.tokens for span in sample_spans(seed, count=6)]
    prompts += [prompts[0], (*prompts[0], 5)]

    def has_ended(path):
        return any(token % 5 == 0 for token in path)

    def generate_naively(prompt, path=()):
        while len(path) < 6 and not has_ended(path):
            path += (model(torch.tensor([prompt + path])).logits[0, -1].argmax().item(),)
        return path

    with torch.no_grad():
        expected = [*map(generate_naively, prompts)]
    # One option is where the greedy path starts, and one replaces the prompt's last token.
    questions = [
        DecodeRequest(
            p, [Span((*p, path[0], 1), len(p)), Span((p[0], *p[1:-1], 7), max(1, len(p) - 1))]
        )
        for p, path in zip(prompts, expected, strict=True)
    ]
    for budget in (7, 10_000):
        answers = decode_options(Scorer(model, budget), questions, 6, has_ended)
        for result, path in zip(answers, expected, strict=True):
            assert result.greedy_tokens[: len(path)] == path


def test_deep_trees_cross_many_attention_blocks():
    model = create_tiny_model("mistral", sliding_window=100)
    assert_equal_to_separate_passes(model, sample_spans(3, count=6, longest=300), [10_000])


@pytest.mark.parametrize("seed", range(30))
def test_a_tree_has_one_node_for_each_prefix_and_packs_keep_their_budget(seed):
    spans = sample_spans(seed, count=40)
    prefixes = {s.tokens[:end] for s in spans for end in range(1, len(s.tokens))}
    assert len(build_tree(spans).token) == len(prefixes)
    packs = list(split_into_packs([[span] for span in spans], 60))
    assert sorted(index for pack in packs for index in pack) == list(range(len(spans)))
    for pack in packs:
        selected = [spans[index] for index in pack]
        assert len(build_tree(selected).token) <= max(60, *(len(s.tokens) - 1 for s in selected))


def test_a_pooled_term_stays_whole_under_any_budget():
    model, spans = create_tiny_model(), sample_spans(2)
    terms = [Term(spans[:6], 0.5, lambda scores: scores.logsumexp(0)), Term(spans[6:], 0.1)]
    scores = score_separately(model, spans)
    for budget in (1, 10_000):
        loss = sum(Scorer(model, budget).iter_losses(terms))
        assert_close(loss, -0.5 * scores[:6].logsumexp(0) - 0.1 * scores[6:].sum())


def test_greedy_tokens_are_the_models_own():
    model, spans = create_tiny_model(), sample_spans(4)
    for span, span_score in zip(spans, Scorer(model, 50).score_spans(spans), strict=True):
        best = model(torch.tensor([span.tokens])).logits[0].argmax(-1)
        assert list(span_score.greedy_tokens) == best[span.start - 1 : -1].tolist()


@pytest.mark.parametrize("split_words", [True, False])
def test_score_tokenises_across_the_boundary(split_words):
    tokenizer, model = train_tokenizer(split_words), create_tiny_model("gpt2")
    pairs = [("We propose a", " method"), ("We propose a meth", "od"), ("", "We"), ("Of th", "e")]
    expected = torch.stack([score_naively(model, tokenizer, *pair) for pair in pairs])
    assert_close(conceptlab.score(model, tokenizer, pairs), expected)


def test_a_continuation_owns_its_space_and_an_empty_one_scores_zero(tokenizer):
    pairs = [("It is ", "7 now"), ("It is", " 7 now"), ("It is ", "")]
    first, second, empty = conceptlab.score(create_tiny_model(), tokenizer, pairs).tolist()
    assert first == second < 0
    assert empty == 0
    assert conceptlab.score(create_tiny_model(), tokenizer, []).shape == (0,)


def test_one_start_token_and_special_tokens_stay_text():
    tokenizer = train_tokenizer()
    tokenizer.add_bos_token = True
    (tokens,) = Encoder(tokenizer).encode_texts(["<s> and </s>"])
    assert tokens[0] == tokenizer.bos_token_id
    assert not set(tokens[1:]) & set(tokenizer.all_special_ids)


def test_dropout_is_off_and_the_model_is_left_as_it_was(tokenizer):
    config = peft.LoraConfig(lora_dropout=0.5, target_modules=["c_attn"], fan_in_fan_out=True)
    model = randomize_adapters(peft.get_peft_model(create_tiny_model("gpt2"), config))
    expected = score_naively(model.eval(), tokenizer, "We", " test the idea")
    assert_close(
        conceptlab.score(model.train(), tokenizer, [("We", " test the idea")])[0], expected
    )
    assert all(module.training for module in model.modules())
    assert model.config._attn_implementation == "eager"


def test_an_adapter_on_the_output_layer_counts():
    config = peft.LoraConfig(target_modules=["lm_head", "q_proj"])
    model = randomize_adapters(peft.get_peft_model(create_tiny_model(), config))
    assert_equal_to_separate_passes(model, sample_spans(5), [10_000])


def test_prompt_learning_is_rejected():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="PROMPT_TUNING"):
        Scorer(peft.get_peft_model(create_tiny_model(), config))


def test_loading_asks_the_hub_for_no_kernels(model_directory):
    assert not load_model(model_directory).use_kernels


def test_a_text_past_the_models_positions_is_refused():
    scorer = Scorer(create_tiny_model("gpt2", max_position_embeddings=8))
    with pytest.raises(InputError, match="12 tokens"):
        scorer.score_spans([Span((0,) * 12, 1)])


def test_a_text_past_the_budget_keeps_few_activations():
    model = add_peft_lora(create_tiny_model(num_hidden_layers=8), Lora(), seed=0)

    def count_saved_elements(budget):
        sizes = []
        hooks = (lambda saved: sizes.append(saved.numel()) or saved, lambda saved: saved)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            Scorer(model, budget).compute_log_probs([Span(tuple(range(500)), 499)])
        return sum(sizes)

    assert count_saved_elements(50) < count_saved_elements(500) / 10


@pytest.mark.parametrize("options", [{"use_dora": True}, {"lora_bias": True}, {"use_rslora": True}])
@pytest.mark.filterwarnings("ignore:`lora_bias=True`")
def test_other_kinds_of_lora_keep_their_own_arithmetic(options):
    config = peft.LoraConfig(target_modules="all-linear", **options)
    model = randomize_adapters(peft.get_peft_model(create_tiny_model(), config))
    assert_equal_to_separate_passes(model, sample_spans(5), [10_000])
    with model.disable_adapter():
        assert_close(
            Scorer(model).compute_log_probs(sample_spans(5)),
            score_separately(create_tiny_model(), sample_spans(5)),
        )


def test_hooks_on_the_models_layers_still_run():
    model = randomize_adapters(add_peft_lora(create_tiny_model(), Lora(rank=4), seed=0))
    layer = model.get_base_model().model.layers[0].mlp.up_proj
    layer.lora_B["default"].register_forward_hook(lambda _, inputs, output: 3 * output)
    assert_equal_to_separate_passes(model, sample_spans(5), [30, 10_000])
