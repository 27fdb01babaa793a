"""The choice of a sweep's points on validation rows."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from conceptlab.config.study import COMBINED
from conceptlab.report.results import Plan, Results

SCORES = {
    "validation_ranking": 1,
    "validation_loss": -1,
    "in_domain_loss": -1,
    "cross_domain_loss": -1,
    "validation_accuracy": 1,
    "fine_tuning_loss": -1,
}
"""Each validation score, with the sign of a change for the better."""
METRIC_SCORES = {
    "concept_ranking": "validation_ranking",
    "in_domain_perplexity": "in_domain_loss",
    "cross_domain_perplexity": "cross_domain_loss",
    "downstream_accuracy": "validation_accuracy",
}
"""The other metrics have no validation rows."""
TIE_BREAKERS = ["validation_loss", "validation_accuracy", "fine_tuning_loss"]


def tabulate_scores(plan: Plan, results: Mapping[str, Results]) -> pd.DataFrame:
    """Return `SCORES` by variant and point. A score is NaN unless all its runs have it."""
    keys = [(variant, point) for variant in plan.variants for point in results]
    rows = [_average_scores(plan, results[point], variant) for variant, point in keys]
    index = pd.MultiIndex.from_tuples(keys, names=["variant", "point"])
    return pd.DataFrame(rows, index, [*SCORES], float)


def _average_scores(plan: Plan, results: Results, variant: str) -> dict[str, float]:
    def average(values: pd.Series[float], count: int) -> float:
        return values.mean(skipna=False) if len(values) == count else math.nan

    def select_runs(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
        rows = rows.reindex(columns=["variant", *columns])
        return rows[rows.variant == variant]

    columns = ["train_domain", "concept_ranking", "loss", "cross_domain_loss"]
    runs = select_runs(results.read_rows("validation"), *columns)
    single = runs[runs.train_domain != COMBINED]  # as in the two perplexity metrics
    run_count = len(plan.trained) * len(plan.seeds)
    single_count = len({*plan.trained} - {COMBINED}) * len(plan.seeds)
    tuned = select_runs(results.read_records("metrics"), "validation_accuracy")
    tuned_count = len(plan.tuned_domains) * len(plan.tasks) * len(plan.seeds)
    curves = select_runs(results.read_rows("fine_tuning_curves"), "step", "validation_loss")
    return {
        "validation_ranking": average(runs.concept_ranking, run_count),
        "validation_loss": average(runs.loss, run_count),
        "in_domain_loss": average(single.loss, single_count),
        "cross_domain_loss": average(single.cross_domain_loss, single_count),
        "validation_accuracy": average(tuned.validation_accuracy, tuned_count),
        "fine_tuning_loss": curves.validation_loss[curves.step == curves.step.max()].mean(),
    }


def list_diverged_variants(results: Results, with_tasks: bool) -> set[str]:
    """Return the variants with a diverged job, or with a validation loss that is not finite."""
    runs = results.read_rows("validation").reindex(columns=["variant", "loss"])
    names = runs.variant[~np.isfinite(runs.loss.to_numpy(float))]
    return {*names, *results.list_diverged_variants(with_tasks)}


def choose_point(
    scores: pd.DataFrame, names: Sequence[str], diverged: Collection[str], score: str
) -> str | None:
    """Return the best of the points `names` by `score`, or None while one of them lacks it.

    `scores` are one variant's, by point. The points in `diverged` lose.
    """
    rows = scores.loc[[name for name in names if name not in diverged]]
    if rows.empty or rows[score].isna().any():
        return None
    keys = [*dict.fromkeys([score, *TIE_BREAKERS])]
    return str(
        rows.sort_values(keys, ascending=[SCORES[k] < 0 for k in keys], kind="stable").index[0]
    )
