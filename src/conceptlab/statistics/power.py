"""The smallest effect that a study can detect, and the seeds or test groups that an effect needs.

Power is the fraction of simulated studies in which the verdict's own margin gives a claim.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats

from conceptlab.statistics.comparisons import (
    EQUAL_WEIGHT_FRACTION,
    MIN_GROUPS,
    compute_row_margins,
    compute_weights,
)

POWER = 0.8
MAX_SEEDS = 100
MAX_GROUPS = 10**7
MAX_EFFECT = 1e3
MAX_DEGREES_OF_FREEDOM = 200  # more change the t quantile by under 1% at the level 0.05
SAMPLE_COUNT = 1024


@cache
def _sample_uniforms() -> np.ndarray:
    """Return fixed quasi-random numbers, with a row for each of the three random statistics."""
    return stats.qmc.Sobol(3, rng=np.random.default_rng(0)).random(SAMPLE_COUNT).T


@cache
def _sample_variance_ratios(degrees_of_freedom: int, dimension: int) -> np.ndarray:
    """Return samples of an estimated variance over the true one."""
    return special.chdtri(degrees_of_freedom, _sample_uniforms()[dimension]) / degrees_of_freedom


@cache
def _tabulate_quantiles(
    degrees_of_freedom: int, level: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that one of `count` comparisons can have, and their t quantiles."""
    weights = np.geomspace(EQUAL_WEIGHT_FRACTION / count, 1, 64)
    return weights, -special.stdtrit(degrees_of_freedom, level * weights / 2)


@dataclass(frozen=True)
class PowerModel:
    """The standard deviations of a paired difference, over groups of rows and over seeds.

    The effect is taken to be the only one in the study.
    """

    group_deviation: float
    seed_deviation: float
    alpha: float
    metric_count: int
    comparisons_per_metric: int
    interaction_deviation: float = 0
    """Of what one seed does to one group. Both more seeds and more groups average it out."""
    is_proportion: bool = False
    measured_effect: float = 0
    """The difference at which the deviations were measured."""
    smallest_set_fraction: float = 1
    """The fraction of all groups that the smallest test set has."""

    def compute_power(self, effect: float, group_count: int, seed_count: int) -> float:
        smallest_set_size = math.floor(group_count * self.smallest_set_fraction + 1e-9)
        if seed_count < 2 or smallest_set_size < MIN_GROUPS:
            return 0
        row_df, seed_df = min(smallest_set_size - 1, MAX_DEGREES_OF_FREEDOM), seed_count - 1
        rows = self.group_deviation**2 / group_count
        seeds = self.seed_deviation**2 / seed_count
        both = self.interaction_deviation**2 / group_count / seed_count
        deviation = np.sqrt(rows + seeds + both + self._get_added_variance(effect) / group_count)
        means = effect + deviation * special.ndtri(_sample_uniforms()[0])
        row_variances = (rows + both) * _sample_variance_ratios(row_df, 1)
        row_variances += self._get_added_variance(means) / group_count
        seed_variances = (seeds + both) * _sample_variance_ratios(seed_df, 2)

        level, count = self.alpha / self.metric_count, self.comparisons_per_metric
        squares = means**2 + seed_df * seed_variances + 1e-300
        other_squares = (count - 1) * (rows + seed_count * (seeds + both))
        weights = compute_weights(squares / (squares + other_squares), count)
        quantiles = np.interp(weights, *_tabulate_quantiles(seed_df, level, count))
        row_margins = compute_row_margins(
            level / count, np.sqrt(row_variances), row_df, group_count, self.is_proportion
        )
        return float((means > np.hypot(row_margins, quantiles * np.sqrt(seed_variances))).mean())

    def compute_detectable_effect(self, group_count: int, seed_count: int) -> float:
        """Return NaN if no possible effect reaches `POWER`."""
        low, high = 1e-12, 1.0 if self.is_proportion else MAX_EFFECT
        if self.compute_power(high, group_count, seed_count) < POWER:
            return math.nan
        while high > 1.0001 * low:
            middle = math.sqrt(low * high)
            is_enough = self.compute_power(middle, group_count, seed_count) >= POWER
            low, high = (low, middle) if is_enough else (middle, high)
        return high

    def find_seed_count(self, effect: float, group_count: int) -> int | None:
        """Return the fewest seeds that detect `effect` with `group_count` groups."""
        count = bisect_left(
            range(MAX_SEEDS + 1), POWER, key=lambda n: self.compute_power(effect, group_count, n)
        )
        return count if count <= MAX_SEEDS else None

    def find_group_count(self, effect: float, seed_count: int) -> int | None:
        """Return the fewest groups that detect `effect` with `seed_count` seeds."""
        count = bisect_left(
            range(MAX_GROUPS + 1), POWER, key=lambda n: self.compute_power(effect, n, seed_count)
        )
        return count if count <= MAX_GROUPS else None

    def find_sizes(self, effect: float) -> tuple[int, int] | None:
        """Return groups and seeds that detect `effect` together, with a small product."""
        fewest = self.find_seed_count(effect, MAX_GROUPS)
        seed_counts = (
            [min(MAX_SEEDS, n) for n in (fewest, fewest + 1, 2 * fewest)] if fewest else []
        )
        sizes = [(n, seeds) for seeds in seed_counts if (n := self.find_group_count(effect, seeds))]
        return min(sizes, key=math.prod, default=None)

    def _get_added_variance(self, effect: float | np.ndarray) -> np.ndarray:
        """Return the variance over groups that `effect` adds: a proportion changes by rows."""
        own, measured = (np.minimum(abs(x), 0.5) for x in (effect, self.measured_effect))
        return np.maximum(0, own * (1 - own) - measured * (1 - measured)) * self.is_proportion
