"""Intervals, against known results and in simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conceptlab.report.conem import _bootstrap_f1_interval
from conceptlab.statistics.intervals import estimate_mean


@pytest.mark.parametrize("error_count", [0, 5])
def test_macro_f1_gets_no_interval_of_zero_width(error_count):
    labels = ["a", "b"] * 20
    answers = pd.DataFrame(
        {"label": labels, "prediction": ["b"] * error_count + labels[error_count:]}
    )
    low, high = _bootstrap_f1_interval(answers.assign(group=range(40)))
    assert low < 0.92 < high if error_count else np.isnan([low, high]).all()


def build_observations(values, **columns):
    defaults = {"weight": 1, "seed": 0, "stratum": 0, "group": range(len(values))}
    return pd.DataFrame({"value": values, **defaults, **columns})


def test_independent_rows_give_the_t_test_and_copies_add_nothing():
    values = np.random.default_rng(0).normal(0.3, 1, 25)
    test, rows = stats.ttest_1samp(values, 0), build_observations(values)
    for ours in (estimate_mean(rows), estimate_mean(pd.concat([rows] * 4, ignore_index=True))):
        assert ours.compute_interval() == pytest.approx(tuple(test.confidence_interval()))


def test_a_group_that_is_in_two_strata_counts_once():
    rows = build_observations(np.random.default_rng(0).normal(0, 1, 25))
    both = estimate_mean(pd.concat([rows, rows.assign(stratum=1)], ignore_index=True))
    assert both.compute_interval() == pytest.approx(estimate_mean(rows).compute_interval())


def test_seeds_alone_give_the_t_test_over_seeds():
    rows = build_observations([1, 1, 2, 2, 6, 6], seed=[0, 0, 1, 1, 2, 2], group=[0, 1] * 3)
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert estimate_mean(rows).compute_interval() == pytest.approx(tuple(expected))


@pytest.mark.parametrize("correct", [0, 3, 100, 200])
def test_an_accuracy_gets_the_binomial_interval_also_at_the_ends(correct):
    interval = estimate_mean(
        build_observations(np.arange(200) < correct)
    ).compute_proportion_interval()
    assert interval == pytest.approx(tuple(stats.binomtest(correct, 200).proportion_ci()), abs=2e-3)


def test_intervals_cover_a_ratio_of_sums_over_grouped_rows():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        group, weight = np.arange(200) // 5, generator.integers(3, 40, 200)
        loss = 3 + generator.normal(0, 0.5, 40)[group] + generator.normal(0, 0.3, 200)
        low, high = estimate_mean(
            build_observations(loss * weight, weight=weight, group=group)
        ).compute_interval()
        covered += low < 3 < high
    assert 0.92 < covered / 400 < 0.98
