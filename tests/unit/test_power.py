"""The power model, against simulations of the verdict itself."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from conceptlab.report import verdict
from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import MeanTerms, estimate_mean
from conceptlab.statistics.power import PowerModel
from helpers.simulation import SimulatedResults, build_plan

STUDY_COUNT = 400


def estimate_matrix(differences):
    """Return the estimate of a [seeds, groups] matrix, without the cost of a DataFrame."""
    seed_count, group_count = differences.shape
    means = differences.mean(1)
    scale = (group_count * (group_count - 1)) ** -0.5 / seed_count
    by_group = scale * (differences - means[:, None])
    return MeanTerms(means, by_group, np.linalg.norm(by_group.sum(0)), [group_count]).estimate()


def simulate_power(model, effect, group_count, seed_count):
    """Return the fraction of studies that claim `effect`, which the first comparison has."""
    generator, claim_count = np.random.default_rng(0), 0
    metrics = np.repeat(range(model.metric_count), model.comparisons_per_metric)

    def sample_differences(mean):
        if model.is_proportion:  # the same rows are gained with every seed
            return np.tile(generator.random(group_count) < mean, (seed_count, 1)).astype(float)
        return (
            generator.normal(mean, model.group_deviation, group_count)
            + generator.normal(0, model.seed_deviation, (seed_count, 1))
            + generator.normal(0, model.interaction_deviation, (seed_count, group_count))
        )

    for _ in range(STUDY_COUNT):
        means = [effect] + [0] * (len(metrics) - 1)
        estimates = [estimate_matrix(sample_differences(mean)) for mean in means]
        family = ComparisonFamily(estimates, metrics, [model.is_proportion] * len(metrics))
        claim_count += estimates[0].mean > family.compute_margins(model.alpha)[0]
    return claim_count / STUDY_COUNT


def test_the_simulated_estimate_is_the_verdicts():
    values = np.random.default_rng(0).random((3, 11))
    rows = pd.DataFrame(values).stack().rename_axis(["seed", "group"]).reset_index(name="value")
    expected = estimate_mean(rows.assign(stratum=0, weight=1))
    assert np.allclose(estimate_matrix(values).errors, expected.errors)


@pytest.mark.parametrize(
    ("model", "effect", "group_count", "seed_count"),
    [
        (PowerModel(0.04, 0.002, 0.05, 2, 2, 0.03), 0.01, 750, 3),
        (PowerModel(0.05, 0.001, 0.05, 1, 3, 0.08), 0.02, 100, 5),
        (PowerModel(0, 0, 0.05, 1, 2, is_proportion=True), 0.01, 100, 2),
    ],
)
def test_the_verdict_has_the_planned_power(model, effect, group_count, seed_count):
    detectable = model.compute_detectable_effect(group_count, seed_count)
    studies = [
        (detectable, group_count, seed_count),
        (effect, model.find_group_count(effect, seed_count), seed_count),
    ]
    for study in studies:
        assert 0.74 < simulate_power(model, *study) < 0.88
    if seeds_needed := model.find_seed_count(effect, group_count):
        assert simulate_power(model, effect, group_count, seeds_needed) > 0.74
        assert simulate_power(model, effect, group_count, seeds_needed - 1) < 0.84
    else:
        assert simulate_power(model, effect, group_count, 20) < 0.74


def test_no_change_is_detectable_where_the_verdict_makes_no_claim():
    model = PowerModel(0.2, 0.003, 0.05, 3, 4)
    assert math.isnan(model.compute_detectable_effect(1000, 1))
    assert math.isnan(model.compute_detectable_effect(9, 5))
    assert math.isnan(
        replace(model, smallest_set_fraction=0.009).compute_detectable_effect(1000, 5)
    )
    assert model.find_group_count(0.01, 1) is None


def test_sizes_for_a_study_that_lacks_both_seeds_and_groups():
    model = PowerModel(0.2, 0.003, 0.05, 3, 4)
    group_count, seed_count = model.find_sizes(0.01)
    assert model.compute_detectable_effect(group_count, seed_count) <= 0.01001
    assert model.compute_detectable_effect(int(0.9 * group_count), seed_count) > 0.01
    assert model.find_sizes(1e-5) is None


@pytest.mark.parametrize(
    ("seed_count", "effect_size", "pattern"),
    [
        (3, 90, "already enough"),
        (3, 7, r"5 seeds or \d+ test rows"),
        (1, 2, r"\d+ seeds and [\d,]+ test rows"),
        (3, 0.01, "over 100 seeds"),
    ],
)
def test_the_table_says_what_is_needed(seed_count, effect_size, pattern):
    name = "cross_domain_perplexity"
    plan = build_plan(seed_count, metrics=[name], effect_sizes={name: effect_size})
    results = SimulatedResults(np.random.default_rng(0), seed_count, seed_noise=0.05)
    row = verdict.build_tables(plan, results)[-1].frame[:1]
    assert row.needed.str.fullmatch(pattern).all(), row.needed
    if row.groups_needed.notna().all():
        assert list(row.rows_needed) == list(4 * row.groups_needed)
