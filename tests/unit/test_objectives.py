import math

import pandas as pd
import pytest
import torch

import conceptlab
from conceptlab.config.training import Lora, PostTraining, Variant
from conceptlab.errors import InputError
from conceptlab.evaluation.next_words import predict_next_words
from conceptlab.evaluation.perplexity import score_sentences
from conceptlab.modeling.sentences import Sentence, Target, attach_sets
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_examples
from conceptlab.training.post_training import post_train
from conceptlab.training.trainer import run_forward_backward
from helpers.model_fixtures import (
    ROOT,
    add_peft_lora,
    create_tiny_model,
    read_example_lines,
    train_tokenizer,
)
from helpers.reference import assert_close, pop_gradients, score_naively, tokenize_naively
from helpers.sentences import SENTENCES, parse_sentence

NTP, AUGMENT, LOSS = (Variant(objective=name) for name in ("ntp", "augment", "concept_loss"))


def score_word(model, tokenizer, text, start, word):
    context = text[:start].rstrip(" ")
    return score_naively(model, tokenizer, context, text[len(context) : start] + word)


def compute_naive_sentence_loss(model, tokenizer, item, variant):
    """The table in docs/method.md, written out."""
    text, targets = item
    sets = [(t, [text[t.start : t.end], *t.substitutes]) for t in targets]
    if variant.objective == "augment":
        copies = [text[: t.start] + w + text[t.end :] for t, words in sets for w in words] or [text]
        return -sum(score_naively(model, tokenizer, "", copy) for copy in copies) / len(copies)
    whole = -score_naively(model, tokenizer, "", text)
    if variant.objective == "ntp":
        return whole
    losses = [[-score_word(model, tokenizer, text, t.start, w) for w in words] for t, words in sets]
    own, concept = sum(each[0] for each in losses), sum(sum(each) / len(each) for each in losses)
    weight = variant.settings.get("concept_weight", 1)
    at_targets = weight * concept + (1 - weight) * own
    return at_targets + (whole - own if variant.settings.get("other_tokens", True) else 0)


@pytest.mark.parametrize("budget", [1, 1000])
@pytest.mark.parametrize(
    "variant",
    [
        NTP,
        AUGMENT,
        LOSS,
        Variant(objective="concept_loss", concept_weight=0.3),
        Variant(objective="concept_loss", other_tokens=False),
    ],
)
def test_each_objective_equals_its_definition(tokenizer, encoder, variant, budget):
    model = create_tiny_model()
    tokens = sum(len(tokenize_naively(tokenizer, item.text)) - 1 for item in SENTENCES)
    expected = (
        sum(compute_naive_sentence_loss(model, tokenizer, s, variant) for s in SENTENCES) / tokens
    )
    expected.backward()
    gradients = pop_gradients(model)
    actual = run_forward_backward(
        Scorer(model, budget), build_examples(encoder, SENTENCES, variant)
    )
    assert_close(actual, expected.detach(), 1e-4)
    assert_close(pop_gradients(model), gradients, 1e-4)


@pytest.mark.parametrize("split_words", [True, False])
def test_all_objectives_agree_when_every_set_is_its_target(split_words):
    encoder, scorer = Encoder(train_tokenizer(split_words)), Scorer(create_tiny_model())
    alone = [Sentence(s.text, [t._replace(substitutes=[]) for t in s.targets]) for s in SENTENCES]
    ntp, *others = (
        run_forward_backward(scorer, build_examples(encoder, alone, v))
        for v in (NTP, AUGMENT, LOSS)
    )
    for loss in others:
        assert_close(loss, ntp, 1e-5)


def test_concept_loss_equals_the_equation_with_multi_token_members(tokenizer):
    model = create_tiny_model()
    sets = [("We propose a", ["method", "modus operandi", "meth"]), ("My", ["dog"])]
    assert len(tokenize_naively(tokenizer, " modus operandi")) > 3
    expected = -sum(
        sum(score_naively(model, tokenizer, context, f" {word}") for word in words) / len(words)
        for context, words in sets
    ) / len(sets)
    expected.backward()
    gradients = pop_gradients(model)
    loss = conceptlab.concept_loss(model, tokenizer, sets)
    loss.backward()
    assert_close(loss, expected)
    assert_close(pop_gradients(model), gradients)


@pytest.mark.parametrize("sets", [[], [("My", [])], [("My", "dog")]])
def test_concept_loss_refuses_what_is_not_a_set(tokenizer, sets):
    with pytest.raises(InputError, match="list of words"):
        conceptlab.concept_loss(create_tiny_model(), tokenizer, sets)


def test_a_failed_target_is_an_ordinary_word():
    rows = pd.DataFrame({"domain": "d", "sentence": ["A dog and a cat"]})
    sets = rows.merge(
        pd.DataFrame({"start": [12, 2], "end": [15, 5], "members": [None, ["dog", "hound"]]}),
        "cross",
    )
    assert attach_sets(rows, [sets]) == [Sentence("A dog and a cat", [Target(2, 5, ["hound"])])]


def test_perplexity_sums_equal_separate_passes(tokenizer, encoder):
    model, texts = create_tiny_model(), [item.text for item in SENTENCES]
    sentences, members = score_sentences(Scorer(model, 20), encoder, texts, {"s": SENTENCES})
    expected = [score_naively(model, tokenizer, "", text).item() for text in texts]
    assert list(sentences.log_prob) == pytest.approx(expected, abs=1e-3)
    assert list(sentences.tokens) == [len(tokenize_naively(tokenizer, text)) - 1 for text in texts]
    assert list(members.member[:5]) == ["method", "way", "modus operandi", "error", "error"]
    for row in members.itertuples():
        expected = score_word(model, tokenizer, row.sentence, row.start, row.member).item()
        assert row.log_prob == pytest.approx(expected, abs=1e-3)


def test_next_words_are_the_models_top_five(tokenizer, encoder):
    model = create_tiny_model()
    top = (
        model(torch.tensor([tokenize_naively(tokenizer, "We propose")]))
        .logits[0, -1]
        .softmax(-1)
        .topk(5)
    )
    tokens, probabilities = zip(
        *predict_next_words(Scorer(model), encoder, "We propose "), strict=True
    )
    assert list(tokens) == [tokenizer.decode([token]) for token in top.indices]
    assert probabilities == pytest.approx(top.values.tolist(), abs=1e-4)


def test_concept_training_lowers_held_out_ncp_perplexity_and_follows_its_sets(encoder):
    def attach_test_sets(words):
        lines = [line.rsplit(" ", 1)[0] for line in read_example_lines("science")]
        return [parse_sentence(f"{line} plan.", plan=words) for line in lines if "plan" not in line]

    held_out = attach_test_sets(["scheme", "design"])[48:]

    def train_model(variant, words):
        model = add_peft_lora(create_tiny_model(), Lora(), seed=0)
        data, settings = attach_test_sets(words), PostTraining(learning_rate=1e-2, epochs=12)
        post_train(
            Scorer(model),
            encoder,
            data[:44],
            data[44:48],
            variant=variant,
            config=settings,
            seed=0,
        )
        members = score_sentences(Scorer(model), encoder, [], {"s": held_out})[1]
        return math.exp(-members.log_prob.mean())

    concept = train_model(LOSS, ["scheme", "design"])
    assert concept < train_model(NTP, ["scheme", "design"]) / 2
    assert concept < train_model(LOSS, ["idea", "program"]) / 2


def test_the_manuals_example_runs(model_directory):
    code = (ROOT / "docs/library.md").read_text().split("```")[1].removeprefix("python")
    names = {}
    exec(code.replace("HuggingFaceTB/SmolLM2-135M", str(model_directory)), names)
    assert list(names["sets"].word) == ["cars", "bridge"]
    assert pop_gradients(names["model"]).any()


@pytest.mark.parametrize(
    ("context", "space"),
    [
        *((c, "") for c in ("", "We saw ", "We (", 'We said "', "We—", "We\n")),
        ("We saw", " "),
        ('"We,"', " "),
    ],
)
def test_concept_loss_scores_a_word_as_it_stands_in_its_sentence(tokenizer, context, space):
    model = create_tiny_model()
    expected = -conceptlab.score(model, tokenizer, [(context + space, "dogs")])[0]
    assert_close(conceptlab.concept_loss(model, tokenizer, [(context, ["dogs"])]), expected)
