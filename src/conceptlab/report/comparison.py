"""Each variant's paired difference from the NTP baseline, and what the data allows us to say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from conceptlab.report.metrics import (
    Metric,
    get_metric,
    is_binary,
    list_empty_strata,
    read_observations,
)
from conceptlab.report.results import Plan, Results
from conceptlab.statistics.comparisons import MIN_GROUPS, ComparisonFamily
from conceptlab.statistics.intervals import Estimate, MeanTerms, split_mean

UNCLEAR, RUNS_DIFFER = "not distinguishable", "the two runs differ"
TOO_LITTLE_DATA, UNINFORMATIVE, DIVERGED = "too little data", "uninformative answers", "diverged"
# A model is uninformative if it gives almost no other label than its usual one, and is not right
# more often than the majority label.
MAX_OTHER_LABEL_FRACTION, MAX_MAJORITY_LEAD = 0.02, 0.01


class Measurement(NamedTuple):
    """One variant's results for one metric, at one point."""

    terms: MeanTerms
    groups_hash: int
    """Two measurements can be paired only if they have the same test groups."""
    smallest_stratum: str
    row_count: int
    """Test rows, over all test sets."""
    is_uninformative: bool
    is_binary: bool
    """It is of a catalog metric, and every value is 0 or 1."""


@dataclass
class Comparison:
    metric: str
    definition: Metric
    variant: str
    point: str = ""
    baseline_point: str = ""
    estimate: Estimate | None = None
    """None while a job is missing."""
    measurements: tuple[Measurement, ...] = ()
    """The variant's and the baseline's, if there is an estimate."""
    diverged: tuple[tuple[str, str], ...] = ()
    """The point and variant of each side that diverged."""
    verdict: str | None = None
    reason: str = ""
    """Why the data carries no verdict."""
    has_shared_model: bool = False
    """One external model serves several seeds, which are therefore not independent runs."""
    margin: float = math.nan
    p_value: float = math.nan

    @property
    def label(self) -> str:
        return f"{self.variant} at {self.point}" if self.point else self.variant

    @property
    def is_proportion(self) -> bool:
        flags = [each.is_binary for each in self.measurements]
        return self.definition.is_proportion or (bool(flags) and all(flags))

    @property
    def changes(self) -> tuple[float, float, float]:
        """The change and its bounds, in the metric's unit."""
        mean = self.estimate.mean if self.estimate else math.nan
        change, low, high = (
            value if math.isnan(value) else self.definition.convert_change(value)
            for value in (mean, mean - self.margin, mean + self.margin)
        )
        return change, low, high

    def list_seed_values(self) -> list[tuple[float, float, float]]:
        """Return the variant's value, the baseline's and the change, by ascending seed."""
        metric = self.definition
        return [
            (
                metric.convert_value(own),
                metric.convert_value(baseline),
                metric.convert_change(own - baseline),
            )
            for own, baseline in zip(*(m.terms.by_seed for m in self.measurements), strict=True)
        ]


def compare_variants(
    plan: Plan,
    results: Mapping[str, Results],
    point_pairs: Sequence[tuple[str, str]] = (("", ""),),
) -> list[Comparison]:
    """Return every planned comparison. Incomplete ones count in the correction.

    `results` are by sweep point, and `point_pairs` pairs a variant's point with the baseline's.
    """
    baseline = plan.baseline or ""
    variants = [name for name in plan.variants if baseline and name != baseline]
    comparisons = []
    shared = {
        (point, variant)
        for point, each in results.items()
        for variant in plan.external_variants
        if variant in each.list_variants_with_shared_model()
    }
    for name in (name for name in plan.metrics if get_metric(name, plan).list_cells(plan)):
        metric = get_metric(name, plan)
        measurements, diverged = {}, set()
        empty = {point: list_empty_strata(name, plan, each) for point, each in results.items()}
        for point, each in results.items():
            diverged |= {(point, v) for v in each.list_diverged_variants(metric.needs_tasks)}
            for variant, rows in read_observations(name, plan, each).groupby("variant"):
                if np.isfinite(rows.value.to_numpy(float)).all():
                    measurements[point, variant] = _measure_variant(name, plan, rows)
                else:
                    diverged.add((point, variant))
        for (point, baseline_point), variant in product(point_pairs, variants):
            comparison = Comparison(name, metric, variant, point, baseline_point)
            comparison.has_shared_model = (point, variant) in shared
            sides = (point, variant), (baseline_point, baseline)
            own, other = map(measurements.get, sides)
            comparison.diverged = tuple(side for side in sides if side in diverged)
            if comparison.diverged:
                comparison.verdict, comparison.reason = DIVERGED, "a loss or score is not finite"
            elif empty[point]:
                comparison.verdict = TOO_LITTLE_DATA
                comparison.reason = (
                    f"{empty[point][0]} has no two targets that can swap substitutes"
                )
            elif own and other and own.groups_hash == other.groups_hash:
                _estimate_change(comparison, own, other)
            comparisons.append(comparison)
    _decide(comparisons, plan)
    return comparisons


def _measure_variant(name: str, plan: Plan, rows: pd.DataFrame) -> Measurement | None:
    """Return None if a run is missing from `rows`."""
    sizes = rows.groupby(["stratum", "train_domain", "seed"]).size()
    if len(sizes) != len(get_metric(name, plan).list_cells(plan)) * len(plan.seeds):
        return None
    row_count = (
        len(rows[["group", "sentence"]].drop_duplicates())  # a sentence can have many targets
        if "sentence" in rows
        else int(sizes.groupby("stratum").max().sum())
    )
    return Measurement(
        split_mean(rows),
        hash(frozenset(rows.group.unique())),
        str(rows.groupby("stratum").group.nunique().idxmin()),
        row_count,
        "prediction" in rows and _is_uninformative(rows),
        name in plan.catalog_metrics and is_binary(rows),
    )


def _is_uninformative(answers: pd.DataFrame) -> bool:
    for _, run in answers.groupby(["train_domain", "stratum", "seed"]):
        other_fraction = run.prediction.value_counts().iloc[1:].sum() / len(run)
        lead = run.value.mean() - run.label.value_counts().max() / len(run)
        if other_fraction > MAX_OTHER_LABEL_FRACTION or lead > MAX_MAJORITY_LEAD:
            return False
    return True


def _estimate_change(comparison: Comparison, variant: Measurement, baseline: Measurement) -> None:
    comparison.measurements = variant, baseline
    comparison.estimate = variant.terms.subtract(baseline.terms).estimate()
    if comparison.has_shared_model:
        comparison.estimate = _widen_for_one_run(comparison.estimate)
    if (size := variant.terms.smallest_stratum_size) < MIN_GROUPS:
        comparison.verdict = TOO_LITTLE_DATA
        comparison.reason = (
            f"{variant.smallest_stratum} has {size} independent group(s) of test rows, and a "
            f"verdict needs {MIN_GROUPS}"
        )
    elif variant.is_uninformative and baseline.is_uninformative:
        comparison.verdict = UNINFORMATIVE
        comparison.reason = "both models give one answer, or none that is a label"


def _widen_for_one_run(estimate: Estimate) -> Estimate:
    """With n seeds, one run minus the baseline's mean has n + 1 times that mean's variance, if the
    run varies as the baseline's do."""
    row_error, *seed_errors = estimate.errors
    widened = [(error * math.sqrt(degrees + 2), degrees) for error, degrees in seed_errors]
    return replace(estimate, errors=[row_error, *widened])


def _decide(comparisons: Sequence[Comparison], plan: Plan) -> None:
    family = ComparisonFamily(
        [None if each.verdict else each.estimate for each in comparisons],
        [each.metric for each in comparisons],
        [each.is_proportion for each in comparisons],
    )
    decisions = family.compute_margins(plan.alpha), family.compute_p_values()
    for each, margin, p_value in zip(comparisons, *decisions, strict=True):
        if each.estimate and not each.verdict:
            each.margin, each.p_value, each.verdict = float(margin), float(p_value), UNCLEAR
            if abs(each.estimate.mean) > margin:
                direction = "better" if each.estimate.mean * each.definition.better > 0 else "worse"
                has_runs = plan.seeds[1:] and not each.has_shared_model
                each.verdict = direction if has_runs else RUNS_DIFFER
