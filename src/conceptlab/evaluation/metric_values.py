"""A metric's values: computed by its function, checked, and averaged."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.components.loading import bind_settings
from conceptlab.components.reference import Component
from conceptlab.errors import InputError

TARGET = ["source", "domain", "sentence", "start", "word"]


def compute_values(
    component: Component, settings: Mapping[str, Any], model: Any, rows: pd.DataFrame
) -> list[float]:
    """Return one finite value for each of `rows`. The function gets a copy, indexed from 0."""
    result = bind_settings(component, settings)(model, rows.reset_index(drop=True))
    prefix = f"The metric {component.reference} must return one finite number for each row"
    if isinstance(result, pd.Series) and set(result.index) == set(range(len(rows))):
        result = result.sort_index()
    result = _convert_to_python(result)
    if not isinstance(result, Iterable) or isinstance(result, (str, Mapping, set, pd.DataFrame)):
        raise InputError(f"{prefix}, but it returned a {type(result).__name__}.")
    values = [*map(_convert_to_python, result)]
    if len(values) != len(rows):
        raise InputError(f"{prefix}, but it returned {len(values)} values for {len(rows)} rows.")
    for index, value in enumerate(values):
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"{prefix}, but it returned {value!r:.80} for rows.iloc[{index}].")
    return [*map(float, values)]


def average_by_target(rows: pd.DataFrame, values: list[float]) -> pd.DataFrame:
    """Return each target's `accuracy`: the mean of its rows' concept ranking `values`."""
    rows = rows.assign(accuracy=np.array(values, float))
    return rows.groupby(TARGET, as_index=False).accuracy.mean()


def _convert_to_python(value: Any) -> Any:
    """Convert a tensor, an array, a series or one of their scalars."""
    return value.tolist() if hasattr(value, "tolist") else value
