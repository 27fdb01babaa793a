"""`concept_loss` with a mapping from word to weight."""

import math

import pandas as pd
import pytest

import conceptlab
from conceptlab.errors import InputError
from helpers.model_fixtures import create_tiny_model
from helpers.reference import assert_close, pop_gradients, score_naively


def test_weights_give_the_weighted_mean_and_its_gradient(tokenizer):
    model = create_tiny_model()
    sets = [("My", {"dog": 2, "old cat": 1, " dog": 1, "fox": 0}), ("A", ["bird", "fish"])]
    actual = conceptlab.concept_loss(model, tokenizer, sets)
    actual.backward()
    gradients = pop_gradients(model)
    weights = {("My", " dog"): 0.75, ("My", " old cat"): 0.25}
    weights |= {("A", " bird"): 0.5, ("A", " fish"): 0.5}
    expected = -sum(w * score_naively(model, tokenizer, *pair) for pair, w in weights.items()) / 2
    expected.backward()
    assert_close(actual, expected)
    assert_close(gradients, pop_gradients(model))


@pytest.mark.parametrize(
    ("words", "kind", "message"),
    [
        ({"dog": 1, "cat": 2}, "log_sum", "takes no weights"),
        ({"dog": -1, "cat": 2}, "mean_log", "weight=-1"),
        ({"dog": math.nan}, "mean_log", "weight=nan"),
        ({"dog": "1"}, "mean_log", "weight='1'"),
        ({"dog": 0}, "mean_log", "sum to 0"),
        ([("dog", 1), ("cat", 2)], "mean_log", "mapping from word to weight"),
        (pd.Series({"dog": 1.0, "cat": 2.0}), "mean_log", "mapping from word to weight"),
        (None, "mean_log", "list of words"),
    ],
)
def test_invalid_weights_are_refused(tokenizer, words, kind, message):
    with pytest.raises(InputError, match=message):
        conceptlab.concept_loss(None, tokenizer, [("My", words)], kind)
