"""Each variant's paired difference from the NTP baseline, and what the data allows us to say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from conceptlab.report.metrics import METRICS, Cells, Metric
from conceptlab.report.results import Plan, Results
from conceptlab.statistics.comparisons import MIN_GROUPS, ComparisonFamily
from conceptlab.statistics.intervals import Estimate, estimate_mean

UNCLEAR, RUNS_DIFFER = "not distinguishable", "the two runs differ"
TOO_LITTLE_DATA, UNINFORMATIVE = "too little data", "uninformative answers"
# A model is uninformative if it gives almost no other label than its usual one, and is not right
# more often than the majority label.
MAX_OTHER_LABEL_FRACTION, MAX_MAJORITY_LEAD = 0.02, 0.01


@dataclass
class Comparison:
    metric: str
    variant: str
    point: str = ""
    baseline_point: str = ""
    estimate: Estimate | None = None
    """None while a job is missing."""
    verdict: str | None = None
    reason: str = ""
    """Why the data carries no verdict."""
    margin: float = math.nan
    p_value: float = math.nan

    @property
    def changes(self) -> tuple[float, float, float]:
        """The change and its bounds, in the metric's unit."""
        mean = self.estimate.mean if self.estimate else math.nan
        change, low, high = (
            value if math.isnan(value) else METRICS[self.metric].convert_change(value)
            for value in (mean, mean - self.margin, mean + self.margin)
        )
        return change, low, high


def compare_variants(
    plan: Plan,
    results: Mapping[str, Results],
    point_pairs: Sequence[tuple[str, str]] = (("", ""),),
) -> list[Comparison]:
    """Return every planned comparison. Incomplete ones count in the correction.

    `results` are by sweep point, and `point_pairs` pairs a variant's point with the baseline's.
    """
    variants = [name for name in plan.variants if plan.baseline and name != plan.baseline]
    comparisons = []
    for name in plan.metrics:
        metric = METRICS[name]
        if not (cells := metric.list_cells(plan)):
            continue
        sums, uninformative = {}, set()
        for point, each in results.items():
            rows = metric.read_rows(each)
            rows = rows[pd.MultiIndex.from_frame(rows[["train_domain", "stratum"]]).isin(cells)]
            for variant, part in rows.groupby("variant"):
                sums[point, variant] = _sum_by_group(part, cells, plan)
                if "prediction" in part and _is_uninformative(part):
                    uninformative.add((point, variant))
        for (point, baseline_point), variant in product(point_pairs, variants):
            comparison = Comparison(name, variant, point, baseline_point)
            pair = (point, variant), (baseline_point, plan.baseline)
            _estimate_change(comparison, *map(sums.get, pair))
            if comparison.estimate and not comparison.verdict and uninformative.issuperset(pair):
                comparison.verdict = UNINFORMATIVE
                comparison.reason = "both models give one answer, or none that is a label"
            comparisons.append(comparison)
    _decide(comparisons, plan)
    return comparisons


def _sum_by_group(rows: pd.DataFrame, cells: Cells, plan: Plan) -> pd.DataFrame | None:
    sums = rows.groupby(["train_domain", "stratum", "seed", "group"])[["value", "weight"]].sum()
    run_count = len(sums.index.droplevel("group").unique())
    return sums if run_count == len(cells) * len(plan.seeds) else None


def _is_uninformative(answers: pd.DataFrame) -> bool:
    for _, run in answers.groupby(["train_domain", "stratum", "seed"]):
        other_fraction = run.prediction.value_counts().iloc[1:].sum() / len(run)
        lead = run.value.mean() - run.label.value_counts().max() / len(run)
        if other_fraction > MAX_OTHER_LABEL_FRACTION or lead > MAX_MAJORITY_LEAD:
            return False
    return True


def _estimate_change(
    comparison: Comparison, variant: pd.DataFrame | None, baseline: pd.DataFrame | None
) -> None:
    if variant is None or baseline is None:
        return
    rows = variant.assign(value=variant.value - baseline.value).reset_index()
    comparison.estimate = estimate_mean(rows)
    sizes = rows.groupby("stratum").group.nunique()
    if sizes.min() < MIN_GROUPS:
        comparison.verdict = TOO_LITTLE_DATA
        comparison.reason = (
            f"{sizes.idxmin()} has {sizes.min()} independent group(s) of test rows, and a verdict "
            f"needs {MIN_GROUPS}"
        )


def _decide(comparisons: Sequence[Comparison], plan: Plan) -> None:
    metrics: list[Metric] = [METRICS[each.metric] for each in comparisons]
    family = ComparisonFamily(
        [None if each.verdict else each.estimate for each in comparisons],
        [each.metric for each in comparisons],
        [metric.is_proportion for metric in metrics],
    )
    decisions = family.compute_margins(plan.alpha), family.compute_p_values()
    for each, metric, margin, p_value in zip(comparisons, metrics, *decisions, strict=True):
        if each.estimate and not each.verdict:
            each.margin, each.p_value, each.verdict = float(margin), float(p_value), UNCLEAR
            if abs(each.estimate.mean) > margin:
                direction = "better" if each.estimate.mean * metric.better > 0 else "worse"
                each.verdict = direction if plan.seeds[1:] else RUNS_DIFFER
