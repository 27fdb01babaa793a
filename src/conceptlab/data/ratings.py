"""Pairs of words or sentences with people's similarity ratings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conceptlab.config.evidence import RATING_COLUMNS
from conceptlab.data.table_reader import read_strings
from conceptlab.data.text import clean_text
from conceptlab.errors import InputError


def read_ratings(path: Path, columns: Sequence[str] = RATING_COLUMNS) -> pd.DataFrame:
    """Return `columns` under the names `a`, `b` and `score`."""
    table = read_strings(path, columns).set_axis(RATING_COLUMNS, axis=1).map(clean_text)
    scores = pd.to_numeric(table.score, errors="coerce")
    for number in table.index[~np.isfinite(scores) | (table.a == "") | (table.b == "")]:
        raise InputError(
            f"{path}, row {number}: it needs two texts, and a `score` such as 7.5, with a point."
        )
    if scores.nunique() < 3:
        raise InputError(f"{path}: a correlation needs at least three different scores.")
    return table.assign(score=scores)
