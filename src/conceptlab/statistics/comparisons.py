"""Many comparisons at one family-wise level, with few seeds.

This is Holm's step-down procedure. The rows' margin gets an equal part of the level. The seeds'
margin, whose t quantile is steep at one to four degrees of freedom, gets a part that grows with
the sum of squares of the seeds' differences. Without an effect, that sum is independent of the t
statistic, so the level holds whatever each variant's variance is (Westfall, Kropf and Finos 2004).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from conceptlab.statistics.intervals import SMALLEST_P, Estimate

EQUAL_WEIGHT_FRACTION = 0.2  # so that a small effect beside a noisy variant can still be found
MIN_GROUPS = 10  # with fewer in a test set, the t quantile is not to be trusted
BISECTION_STEPS = 32
Values = float | np.ndarray


def compute_weights(square_fractions: np.ndarray, count: Values) -> np.ndarray:
    """Return the part of its metric's level that each of `count` comparisons gets for its seeds."""
    return EQUAL_WEIGHT_FRACTION / count + (1 - EQUAL_WEIGHT_FRACTION) * square_fractions


def compute_row_margins(
    level: Values, errors: Values, degrees_of_freedom: Values, groups: Values, is_proportion: Values
) -> np.ndarray:
    """A proportion's margin is at least the fraction of groups that could differ unobserved."""
    margins = -special.stdtrit(degrees_of_freedom, level / 2) * errors
    return np.maximum(margins, is_proportion * (1 - level ** (1 / groups)))


class ComparisonFamily:
    """`estimates` are paired differences. None is a planned comparison that cannot be made.

    Each of `metrics` has an equal part of the level.
    """

    def __init__(
        self,
        estimates: Sequence[Estimate | None],
        metrics: Sequence[str],
        is_proportion: Sequence[bool],
    ) -> None:
        rows = [
            (abs(e.mean), e.groups, *e.errors[0], *(e.errors[1] if e.errors[1:] else (0, 1)))
            if e
            else (0, 1, np.nan, 1, 0, 1)
            for e in estimates
        ]
        columns = np.array(rows, float).reshape(-1, 6).T
        self._sizes, self._groups, self._row_errors, self._row_dfs = columns[:4]
        self._seed_errors, self._seed_dfs = columns[4:]
        self._is_proportion = np.array(is_proportion, bool)
        squares = self._sizes**2 + self._seed_dfs * self._seed_errors**2 + 1e-300
        metric = np.unique(metrics, return_inverse=True)[1]
        fractions = squares / np.bincount(metric, squares)[metric]
        self._weights = compute_weights(fractions, np.bincount(metric)[metric])

    def compute_margins(self, alpha: float) -> np.ndarray:
        """Return each margin at the step where it was decided. A larger difference is a claim."""
        indices, margins = np.arange(len(self._sizes)), np.zeros(len(self._sizes))
        while len(indices):
            weight_sum = self._weights[indices].sum()
            margins[indices] = self._compute_step_margins(indices, alpha, len(indices), weight_sum)
            is_claim = self._sizes[indices] > margins[indices]
            if not is_claim.any():
                break
            indices = indices[~is_claim]
        return margins

    def compute_p_values(self) -> np.ndarray:
        """Return the smallest `alpha` at which each difference is a claim.

        A claim at one level is a claim at all higher ones, so all p-values are bisected together.
        """
        high, width = np.zeros(len(self._sizes)), -np.log(SMALLEST_P)  # bounds of the logarithms
        for _ in range(BISECTION_STEPS):
            width /= 2
            middles, interval = np.unique(high - width, return_inverse=True)
            high = np.where(self._find_claims(np.exp(middles), interval), high - width, high)
        # No test of n groups can give less than flipping their signs does.
        return np.minimum(1, np.maximum(np.exp(high), 2 ** (1 - self._groups)))

    def _find_claims(self, alphas: np.ndarray, interval: np.ndarray) -> np.ndarray:
        """Return whether each comparison is a claim at `alphas[interval]`. `alphas` ascend.

        At each alpha, the comparisons of lower intervals are claims, and those of higher ones not.
        """
        totals = [np.bincount(interval, each) for each in (None, self._weights)]
        later_counts, later_weights = (np.append(t[:0:-1].cumsum()[::-1], 0) for t in totals)
        is_claim, indices = np.zeros(len(interval), bool), np.arange(len(interval))
        while len(indices):
            own = interval[indices]
            counts = later_counts[own] + np.bincount(own)[own]
            weight_sums = later_weights[own] + np.bincount(own, self._weights[indices])[own]
            margins = self._compute_step_margins(indices, alphas[own], counts, weight_sums)
            is_claim[indices] = is_new = self._sizes[indices] > margins
            indices = indices[~is_new & np.isin(own, own[is_new])]
        return is_claim

    def _compute_step_margins(
        self, indices: np.ndarray, alpha: Values, open_count: Values, open_weight: Values
    ) -> np.ndarray:
        """Return the margins at `indices`, given the number and weight of undecided comparisons."""
        columns = self._row_errors, self._row_dfs, self._groups, self._is_proportion
        rows = compute_row_margins(alpha / open_count, *(column[indices] for column in columns))
        seed_level = alpha * np.minimum(1, self._weights[indices] / open_weight)
        quantiles = special.stdtrit(self._seed_dfs[indices], seed_level / 2)
        return np.hypot(rows, quantiles * self._seed_errors[indices])
