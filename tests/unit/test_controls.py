"""The set-probability loss, the temperature control and word similarity."""

import math

import pytest
import torch
from scipy.stats import spearmanr

import conceptlab
from conceptlab.config.training import Variant
from conceptlab.data.ratings import read_ratings
from conceptlab.errors import InputError
from conceptlab.evaluation.perplexity import score_sentences
from conceptlab.evaluation.similarity import compute_correlation
from conceptlab.evaluation.temperature import TEMPERATURES, score_tempered_members
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_examples
from conceptlab.training.trainer import run_forward_backward
from helpers.model_fixtures import (
    create_tiny_model,
)
from helpers.reference import (
    assert_close,
    pop_gradients,
    score_naively,
    tokenize_naively,
)
from helpers.sentences import SENTENCES, parse_sentence

NTP = Variant(objective="ntp")
LOG_SUM = Variant(objective="concept_loss", kind="log_sum")


def compute_log_mass(model, tokenizer, context, words):
    return torch.stack(
        [score_naively(model, tokenizer, context, f" {w}") for w in words]
    ).logsumexp(0)


@pytest.mark.parametrize("budget", [1, 1000])
def test_log_sum_counts_no_mass_twice(tokenizer, budget):
    model = create_tiny_model()
    sets = [("We take the", ["sum total", "whole", "sum", "sum"]), ("A", ["way", "modus operandi"])]
    expected = -compute_log_mass(model, tokenizer, "We take the", ["sum", "whole"]) / 2
    expected = expected - compute_log_mass(model, tokenizer, *sets[1]) / 2
    expected.backward()
    gradients = pop_gradients(model)
    loss = conceptlab.concept_loss(model, tokenizer, sets, "log_sum", token_budget=budget)
    loss.backward()
    assert_close(loss, expected, 1e-4)
    assert_close(pop_gradients(model), gradients)


def test_a_set_with_enough_mass_adds_no_loss(tokenizer):
    model, sets = create_tiny_model(), [("We take", ["the", "a"])]
    total = compute_log_mass(model, tokenizer, *sets[0]).item()
    for factor, expected in ((0.9, 0), (1.1, -total)):
        threshold = factor * math.exp(total)
        loss = conceptlab.concept_loss(model, tokenizer, sets, "log_sum", mass_threshold=threshold)
        loss.backward()
        assert loss.item() == pytest.approx(expected, abs=1e-4)
        assert pop_gradients(model).any() == bool(expected)


@torch.no_grad()
def test_the_log_sum_variant_replaces_the_targets_own_loss(encoder, tokenizer):
    model, text = create_tiny_model(), "We propose a method today."

    def sum_losses(variant, **sets):
        (example,) = build_examples(encoder, [parse_sentence(text, **sets)], variant)
        return run_forward_backward(Scorer(model), [example]) * example.token_count

    own, both = (
        compute_log_mass(model, tokenizer, "We propose a", w)
        for w in (["method"], ["method", "way"])
    )
    assert_close(sum_losses(LOG_SUM, method=["way"]), sum_losses(NTP) + own - both)
    assert_close(sum_losses(LOG_SUM, method=[]), sum_losses(NTP))


def test_the_temperature_is_the_best_on_validation_and_only_divides_the_logits(encoder):
    def score_members_at(temperature, sentences):
        model = create_tiny_model()
        model.lm_head.weight.data /= temperature
        return score_sentences(Scorer(model), encoder, [], {"s": sentences})[1]

    validation, test = SENTENCES[:1], SENTENCES[1:]
    found = score_tempered_members(
        Scorer(create_tiny_model(), 20), encoder, {"s": validation}, {"s": test}
    )
    best = max(
        TEMPERATURES,
        key=lambda t: score_members_at(t, validation).groupby("start").log_prob.mean().mean(),
    )
    assert set(found.temperature) == {best} != {1}
    assert list(found.tempered_log_prob) == pytest.approx(
        list(score_members_at(best, test).log_prob), abs=1e-3
    )


@torch.no_grad()
def test_word_similarity_correlates_cosines_of_last_states(tmp_path, encoder, tokenizer):
    model, path = create_tiny_model(), tmp_path / "ratings.csv"
    path.write_text("a,b,score\ncar,auto,9\ncar,null,1\nway,road,7\nauto,road,4.5\nway,null,2\n")
    ratings = read_ratings(path)
    states = {
        word: model.model(torch.tensor([tokenize_naively(tokenizer, f" {word}")]))[0][0, -1]
        for word in {*ratings.a, *ratings.b}
    }
    mean_embedding = torch.stack(list(states.values())).mean(0)
    cosines = [
        torch.cosine_similarity(states[a] - mean_embedding, states[b] - mean_embedding, dim=0)
        for a, b in zip(ratings.a, ratings.b, strict=True)
    ]
    expected = spearmanr(cosines, ratings.score).statistic
    assert compute_correlation(Scorer(model), encoder, ratings) == pytest.approx(expected)
    path.write_text("a;b;score\ncar;auto;9,5\n")
    with pytest.raises(InputError, match="row 2"):
        read_ratings(path)
