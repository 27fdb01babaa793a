"""The check of a model's scores, before a ranking or a sum that skips NaN can hide a bad one."""

import numpy as np
from numpy.typing import ArrayLike

from conceptlab.errors import DivergenceError


def check_finite(values: ArrayLike, name: str) -> None:
    is_finite = np.isfinite(np.asarray(values, float))
    if not is_finite.all():
        raise DivergenceError(
            f"{is_finite.size - is_finite.sum()} of the model's {is_finite.size} {name} are not "
            "finite. Lower its learning_rate, or set compute.dtype to float32."
        )
