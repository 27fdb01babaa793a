"""Intervals for a mean over test rows and training seeds.

Two things are random: which groups of rows (documents, premises) were drawn for the test, and the
seed. Each gets its own variance and t quantile, and the two margins add in squares (Banerjee 1961).
Unlike a pooled number of degrees of freedom, that keeps its level with as few as two seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

ALPHA = 0.05
SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Estimate:
    mean: float
    errors: Sequence[tuple[float, int]]
    """Each source of noise: its standard error and degrees of freedom."""
    groups: int
    interaction_error: float = 0
    """The part of each of `errors` that comes from what one seed does to one group."""

    def compute_deviations(self) -> list[float]:
        """Return the standard deviations over groups and, with several seeds, over seeds."""
        counts = [self.groups, *(degrees + 1 for _, degrees in self.errors[1:])]
        variances = (max(0, error**2 - self.interaction_error**2) for error, _ in self.errors)
        return [math.sqrt(v * count) for v, count in zip(variances, counts, strict=True)]

    def compute_margin(self, alpha: float = ALPHA) -> float:
        quantiles = (
            -special.stdtrit(degrees_of_freedom, alpha / 2) for _, degrees_of_freedom in self.errors
        )
        return math.hypot(*(e * q for (e, _), q in zip(self.errors, quantiles, strict=True)))

    def compute_interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        return self.mean - self.compute_margin(alpha), self.mean + self.compute_margin(alpha)

    def compute_proportion_interval(self) -> tuple[float, float]:
        """Return the Clopper-Pearson interval at the effective sample size (Korn and Graubard
        1998).
        """
        fraction, margin = self.mean, self.compute_margin()
        if math.isnan(margin):
            return math.nan, math.nan
        rows = float(self.groups)
        if 0 < fraction < 1 and margin:
            rows = fraction * (1 - fraction) * (special.ndtri(ALPHA / 2) / margin) ** 2
        correct, incorrect = fraction * rows, (1 - fraction) * rows
        low = stats.beta.ppf(ALPHA / 2, correct, incorrect + 1) if correct else 0.0
        high = stats.beta.isf(ALPHA / 2, correct + 1, incorrect) if incorrect else 1.0
        return float(low), float(high)


@dataclass(frozen=True)
class MeanTerms:
    """A mean, split by seed and by group. For the same rows, a difference's terms are the
    difference of the terms, so a sweep reads each model's rows once."""

    by_seed: np.ndarray
    """Each seed's mean, in ascending order of the seeds."""
    by_group: np.ndarray
    """[seeds, groups]: what each group adds to the error of the strata's sum, through each seed."""
    row_error: float
    stratum_sizes: Sequence[int]
    """In groups."""

    @property
    def smallest_stratum_size(self) -> int:
        return min(self.stratum_sizes)

    def subtract(self, other: MeanTerms) -> MeanTerms:
        by_group = self.by_group - other.by_group
        row_error = float(np.linalg.norm(by_group.sum(0))) / len(self.stratum_sizes)
        return MeanTerms(self.by_seed - other.by_seed, by_group, row_error, self.stratum_sizes)

    def estimate(self) -> Estimate:
        seed_count, group_count = self.by_group.shape
        errors, interaction = [(self.row_error, self.smallest_stratum_size - 1)], 0.0
        if seed_count > 1:
            errors.append((self.by_seed.std(ddof=1) / math.sqrt(seed_count), seed_count - 1))
            interaction = math.sqrt(seed_count * self.by_group.var(0, ddof=1).sum())
            interaction /= len(self.stratum_sizes)
        return Estimate(float(self.by_seed.mean()), errors, group_count, interaction)


def split_mean(rows: pd.DataFrame, sort: bool = True) -> MeanTerms:
    """Return the terms of the sum of `value` over that of `weight`, averaged over each `stratum`
    and `seed`. Only terms with `sort` can be subtracted.

    Rows of one `group` may depend on each other, also across strata. Every seed must have the same
    rows. The order of the sums fixes the last digits of stored tables.
    """
    seed, seeds = pd.factorize(rows.seed, sort=sort)
    stratum, strata = pd.factorize(rows.stratum)
    group, groups = pd.factorize(rows.group, sort=sort)
    values, weights = rows.value.to_numpy(float), rows.weight.to_numpy(float)
    by_seed, variance, sizes = np.zeros(len(seeds)), 0.0, []
    by_group = np.zeros((len(seeds), len(groups)))  # the residuals of the strata so far
    for selected in (stratum == index for index in range(len(strata))):
        value, weight = values[selected], weights[selected]
        own_group, own_groups = pd.factorize(group[selected])
        means = np.bincount(seed[selected], value) / np.bincount(seed[selected], weight)
        by_seed += means
        residuals = (
            np.bincount(own_group, value - weight * value.sum() / weight.sum()) / weight.sum()
        )
        sizes.append(size := len(residuals))
        factor = math.sqrt(size / (size - 1)) if size > 1 else math.nan
        covariance = factor * residuals @ by_group.sum(0)[own_groups]
        variance += size * residuals.var(ddof=1) + 2 * covariance if size > 1 else math.nan
        deviations = factor * (value - weight * means[seed[selected]]) / weight.sum()
        np.add.at(by_group, (seed[selected], group[selected]), deviations)
    row_error = float(np.sqrt(abs(variance))) / len(strata)
    return MeanTerms(by_seed / len(strata), by_group, row_error, sizes)


def estimate_mean(rows: pd.DataFrame) -> Estimate:
    """Return the mean that `split_mean` defines, with its errors."""
    return split_mean(rows, sort=False).estimate()
