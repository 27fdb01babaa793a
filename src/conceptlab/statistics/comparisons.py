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
BISECTION_STEPS = 40


class ComparisonFamily:
    """`estimates` are paired differences. None is a planned comparison that cannot be made.

    Each of `metrics` has an equal part of the level. A proportion's margin is at least the
    fraction of groups that could differ without one of them being drawn.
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
        self._weights = (
            EQUAL_WEIGHT_FRACTION / np.bincount(metric)[metric]
            + (1 - EQUAL_WEIGHT_FRACTION) * squares / np.bincount(metric, squares)[metric]
        )

    def compute_margins(self, alpha: float) -> np.ndarray:
        """Return each margin at the step where it was decided. A larger difference is a claim."""
        is_open, margins = np.ones(len(self._sizes), bool), np.zeros(len(self._sizes))
        while is_open.any():
            margins = np.where(is_open, self._compute_step_margins(alpha, is_open), margins)
            if not (is_open & (self._sizes > margins)).any():
                break
            is_open &= ~(self._sizes > margins)
        return margins

    def compute_p_values(self) -> np.ndarray:
        """Return the smallest `alpha` at which each difference is a claim."""
        count = len(self._sizes)
        is_open, p_values, largest = np.ones(count, bool), np.ones(count), SMALLEST_P
        while is_open.any() and largest < 1:
            low, high = np.full(count, np.log(SMALLEST_P)), np.zeros(count)
            for _ in range(BISECTION_STEPS):
                middle = (low + high) / 2
                is_claim = self._sizes > self._compute_step_margins(np.exp(middle), is_open)
                low, high = np.where(is_claim, low, middle), np.where(is_claim, middle, high)
            index = np.where(is_open, high, np.inf).argmin()
            p_values[index] = largest = max(largest, np.exp(high[index]))
            is_open[index] = False
        # No test of n groups can give less than flipping their signs does.
        return np.minimum(1, np.maximum(p_values, 2 ** (1 - self._groups)))

    def _compute_step_margins(self, alpha: float | np.ndarray, is_open: np.ndarray) -> np.ndarray:
        row_level = alpha / is_open.sum()
        seed_level = alpha * np.minimum(1, self._weights / self._weights[is_open].sum())
        rows = -special.stdtrit(self._row_dfs, row_level / 2) * self._row_errors
        rows = np.maximum(rows, self._is_proportion * (1 - row_level ** (1 / self._groups)))
        return np.hypot(rows, special.stdtrit(self._seed_dfs, seed_level / 2) * self._seed_errors)
