"""The smallest effect that a study can detect, and the study that an effect needs."""

import math
from dataclasses import dataclass
from functools import cache

from scipy import special

from conceptlab.statistics.comparisons import EQUAL_WEIGHT_FRACTION, MIN_GROUPS

POWER = 0.8
MAX_SEEDS = 100
MAX_DEGREES_OF_FREEDOM = 200  # more change the t quantile by under 2%


@cache
def _compute_multiplier(degrees_of_freedom: int, level: float) -> float:
    """Return the effect, in standard errors, that a t test at `level` finds with `POWER`."""
    critical = -special.stdtrit(degrees_of_freedom, level / 2)
    return float(special.nctdtrinc(degrees_of_freedom, 1 - POWER, critical))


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

    def compute_detectable_effect(self, group_count: int, seed_count: int) -> float:
        if seed_count < 2 or group_count < 2:
            return math.nan
        fixed, by_group = self._compute_squares(group_count, seed_count)
        return math.sqrt(fixed + by_group / group_count)

    def find_sizes(self, effect: float) -> tuple[int, int] | None:
        """Return the groups and seeds that detect `effect`, with the smallest product."""
        sizes = []
        for seed_count in range(2, MAX_SEEDS + 1):
            fixed, by_group = self._compute_squares(MAX_DEGREES_OF_FREEDOM, seed_count)
            if fixed < effect**2:
                group_count = max(MIN_GROUPS, math.ceil(by_group / (effect**2 - fixed)))
                while self.compute_detectable_effect(group_count, seed_count) > effect:
                    group_count += 1
                sizes.append((group_count, seed_count))
        return min(sizes, key=math.prod, default=None)

    def _compute_squares(self, group_count: int, seed_count: int) -> tuple[float, float]:
        """Return the squared detectable effect as `fixed` + `by_group` / `group_count`."""
        level, count = self.alpha / self.metric_count, self.comparisons_per_metric
        rows = _compute_multiplier(min(group_count, MAX_DEGREES_OF_FREEDOM) - 1, level / count) ** 2
        # The weight of a difference that is just significant, beside others that are zero.
        own = special.stdtrit(seed_count - 1, level / 2) ** 2 + seed_count - 1
        fraction = own / (own + (count - 1) * seed_count)
        weight = EQUAL_WEIGHT_FRACTION / count + (1 - EQUAL_WEIGHT_FRACTION) * fraction
        seeds = _compute_multiplier(seed_count - 1, level * weight) ** 2
        interaction = self.interaction_deviation**2 / seed_count
        return (
            seeds * self.seed_deviation**2 / seed_count,
            rows * self.group_deviation**2 + (rows + seeds) * interaction,
        )
