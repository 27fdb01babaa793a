"""The verdict's false claims and power in simulation. `pytest -s` prints the counts."""

import numpy as np
import pytest
from scipy import stats

from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import Estimate
from conceptlab.statistics.power import PowerModel
from helpers.simulation import SimulatedResults, compare_simulated, simulate_claims


def assert_at_most_five_percent(claims):
    print(f"{sum(claims)} of {len(claims)}")
    assert sum(claims) <= stats.binom.ppf(0.95, len(claims), 0.05)


@pytest.mark.parametrize("seeds", [1, 2, 3, 5])
def test_at_most_one_study_in_twenty_claims_an_effect_that_is_not_there(seeds):
    generator, claims = np.random.default_rng(seeds), []
    for study in range(200):
        # In turn, seeds, both, and groups are the main noise.
        noise = [(0.1, 0.01), (0.02, 0.1), (0.002, 0.15)][study % 3]
        if seeds == 1:  # a seed's own effect would be a true difference between the two runs
            noise = (0, noise[1])
        verdicts = compare_simulated(SimulatedResults(generator, seeds, 0, *noise), seeds).verdict
        claims.append((verdicts != "not distinguishable").any())
    assert_at_most_five_percent(claims)


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("point_count", [1, 3])
def test_the_level_holds_with_unequal_variances_other_effects_and_sweeps(seeds, point_count):
    generator, claims = np.random.default_rng(seeds), []
    patterns = [(1, 1, 1, 1, 1), (1, 1, 1, 1, 10), (0.1, 1, 1, 5, 5), (5, 1, 1, 1, 1)]
    for study in range(1600):
        is_real = generator.random(8 * point_count**2) < 0.3 * (study % 8 < 4)
        found, _ = simulate_claims(generator, seeds, patterns[study % 4], 30 * is_real, point_count)
        claims.append((found & ~is_real).any())
    assert_at_most_five_percent(claims)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_power_is_as_planned_and_higher_than_under_bonferroni(seeds):
    generator, model = np.random.default_rng(0), PowerModel(0, 2**0.5, 0.05, 2, 4)
    effects = model.compute_detectable_effect(1000, seeds) * (np.arange(8) == 0)
    claims = [simulate_claims(generator, seeds, [1] * 5, effects) for _ in range(2000)]
    ours, plain = np.mean(claims, axis=0)[:, 0]
    print(f"{effects[0] * (seeds / 2) ** 0.5:.1f} standard errors: {ours:.2f} against {plain:.2f}")
    assert 0.77 <= ours < 0.84
    assert plain < ours - 0.15


def test_the_level_does_not_hold_for_skewed_seeds_as_the_manual_says():
    """One run in five fails by ten deviations of the others, and the mean difference is zero."""
    generator, shape = np.random.default_rng(0), (2000, 5)
    differences = generator.standard_normal(shape) + 2 - 10 * (generator.random(shape) < 0.2)
    estimates = (Estimate(d.mean(), [(0, 999), (stats.sem(d), 4)], 1000) for d in differences)
    claims = [
        abs(e.mean) > ComparisonFamily([e], ["a"], [False]).compute_margins(0.05)[0]
        for e in estimates
    ]
    print(f"{sum(claims)} of {len(claims)}")
    assert 0.25 < np.mean(claims) < 0.35
