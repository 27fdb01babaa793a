"""Each concept-level metric against a naive version."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr

import conceptlab
from conceptlab.concepts.distractors import sample_distractors
from conceptlab.concepts.gold import read_rated_substitutes
from conceptlab.errors import InputError
from conceptlab.evaluation.metric_values import average_by_target
from conceptlab.evaluation.model_under_test import ModelUnderTest
from conceptlab.metrics import concept_ranking, sentence_similarity, substitute_ranking
from conceptlab.metrics.substitute_ranking import compute_gap
from conceptlab.scoring.scorer import Scorer
from conceptlab.statistics.correlation import compute_spearman_terms
from helpers.model_fixtures import create_tiny_model, read_example_lines
from helpers.reference import tokenize_naively

SENTENCES = read_example_lines("science")[:4]


@pytest.fixture(scope="module")
def pairs():
    sets = conceptlab.concept_sets(conceptlab.find_targets(SENTENCES), "wordnet", max_members=3)
    return sample_distractors(sets.assign(source="wordnet", domain="science", split="test"), 8)


@torch.no_grad()
def compute_log_probs(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def test_concept_ranking_equals_separate_passes_at_any_temperature(pairs, tokenizer, encoder):
    model = create_tiny_model()

    def compare_naively(row):
        first, second = (
            tokenize_naively(tokenizer, row.sentence[: row.start] + word)
            for word in (row.member, row.distractor)
        )
        for index, (a, b) in enumerate(zip(first, second, strict=False)):
            if a != b:
                log_probs = compute_log_probs(model, first[:index])[-1]
                return float(log_probs[a] > log_probs[b])
        return 0.5

    wins = pairs.assign(win=[*map(compare_naively, pairs.itertuples())])
    expected = [
        wins[wins.swap.isin(rows.swap)].win.mean()
        for _, rows in wins.groupby(["sentence", "start"])
    ]
    assert len(set(expected)) > 3
    for scale in (1, 0.25):
        model.lm_head.weight.data *= scale
        values = concept_ranking.score_rows(ModelUnderTest(Scorer(model, 64), encoder), pairs)
        assert list(average_by_target(pairs, values).accuracy) == expected


def test_gap_on_a_worked_example():
    assert compute_gap([3, 0, 1], [2, 0, 1]) == 1
    # The order is 0, 1, 3, and the ideal is 3, 1, 0.
    assert compute_gap([3, 0, 1], [0, 2, 1]) == pytest.approx((1 / 2 + 4 / 3) / (3 + 4 / 2))


def test_substitutes_are_inflected_and_ranked_by_their_probability(tmp_path, tokenizer, encoder):
    shares = {"auto": 0.9, "machine": 0.3, "tree": 0, "bridge": 0.1, "motor car": 1}
    row = {"text": "We sold the cars today.", "start": 12, "end": 16, "pos": "NOUN"}
    path = tmp_path / "gold.jsonl"
    path.write_text(json.dumps(row | {"substitutes": shares}))
    targets, model = read_rated_substitutes(path, ["NOUN"]), create_tiny_model()
    assert targets.candidates[0] == ["autos", "bridges", "machines", "trees"]

    def score_naively(word):
        tokens = tokenize_naively(tokenizer, f"We sold the {word}s")
        log_probs = compute_log_probs(model, tokens)
        return sum(log_probs[index, token] for index, token in enumerate(tokens[1:]))

    def sum_precisions(words):
        weights = [shares[word] for word in words]
        return sum(sum(weights[: n + 1]) / (n + 1) for n, weight in enumerate(weights) if weight)

    ideal = ["auto", "machine", "bridge", "tree"]
    expected = sum_precisions(sorted(ideal, key=score_naively, reverse=True)) / sum_precisions(
        ideal
    )
    found = substitute_ranking.score_rows(ModelUnderTest(Scorer(model), encoder), targets)
    assert found == pytest.approx([expected])
    for substitutes, message in (
        (["auto", "bus"], "different shares"),
        ({"a": math.nan}, "number"),
    ):
        path.write_text(json.dumps(row | {"substitutes": substitutes}))
        with pytest.raises(InputError, match=message):
            read_rated_substitutes(path, ["NOUN"])


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_sentence_cosines_equal_separate_passes(tokenizer, encoder, model_type):
    model = create_tiny_model(model_type)
    table = pd.DataFrame(
        {"a": SENTENCES, "b": [*SENTENCES[1:], "The"], "score": 1, "gold": "", "row": 0}
    )

    @torch.no_grad()
    def embed(text):
        tokens = torch.tensor([tokenize_naively(tokenizer, text)])
        return model.base_model(tokens).last_hidden_state[0, 1:].mean(0)

    expected = [
        float(torch.cosine_similarity(embed(r.a), embed(r.b), 0)) for r in table.itertuples()
    ]
    found = sentence_similarity.score_rows(ModelUnderTest(Scorer(model, 64), encoder), table)
    assert found == pytest.approx(expected, abs=1e-5)


def test_spearmans_terms_give_rho_and_the_bootstraps_error_of_a_paired_difference():
    generator = np.random.default_rng(0)
    ratings = generator.integers(0, 6, 400)
    first = ratings + generator.normal(0, 2, 400)
    second = first + generator.normal(0, 0.7, 400)
    terms = [compute_spearman_terms(ratings, each) for each in (first, second)]
    assert terms[0].mean() == pytest.approx(spearmanr(ratings, first).statistic)
    differences = [
        spearmanr(ratings[rows], first[rows]).statistic
        - spearmanr(ratings[rows], second[rows]).statistic
        for rows in generator.integers(0, 400, (600, 400))
    ]
    error = (terms[0] - terms[1]).std() / math.sqrt(400)
    assert error == pytest.approx(np.std(differences), rel=0.1)
