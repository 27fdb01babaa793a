"""Spearman's rho as a mean over rows, so that it gets the intervals of any other metric."""

import numpy as np
from scipy.stats import rankdata


def compute_spearman_terms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return rho plus each row's influence on it, through its own ranks and the others'."""
    count = len(first)
    ranks = [rankdata(values) for values in (first, second)]
    if not (ranks[0].std() and ranks[1].std()):
        return np.zeros(count)
    x, y = ((rank - rank.mean()) / rank.std() for rank in ranks)
    rho = (x * y).mean()
    influence = x * y - rho * (x**2 + y**2) / 2
    for rank, gradient in zip(ranks, (y - rho * x, x - rho * y), strict=True):
        level = np.unique(rank, return_inverse=True)[1]
        sums = np.bincount(level, gradient)
        # A row raises the rank of every larger value by one, and of an equal one by a half.
        influence += (sums[::-1].cumsum()[::-1] - sums / 2)[level] / rank.std()
    return rho + influence - influence.mean()
