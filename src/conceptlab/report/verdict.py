"""The verdict, each variant's gains and costs, and the study's power."""

import math
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from conceptlab.report.comparison import RUNS_DIFFER, UNCLEAR, Comparison, compare_variants
from conceptlab.report.metrics import METRICS
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Layout, Table
from conceptlab.statistics.power import MAX_SEEDS, POWER, PowerModel

COLUMNS = ["metric", "variant", "verdict", "change", "change:low", "change:high", "unit", "p"]
TRADEOFF_COLUMNS = ["gains", "costs", "no_large_effect", "undecided"]
POWER_COLUMNS = [
    "test_groups",
    "seeds",
    "detectable",
    "effect_size",
    "unit",
    "seeds_needed",
    "groups_needed",
    "basis",
]


def build_tables(plan: Plan, results: Results) -> list[Table]:
    comparisons = compare_variants(plan, {"": results})
    return build_verdict_tables(plan, comparisons, len(comparisons))


def build_verdict_tables(plan: Plan, comparisons: Sequence[Comparison], count: int) -> list[Table]:
    """`count` is the number of comparisons that the correction allows for."""
    frame = tabulate_comparisons(comparisons)
    if plan.points:
        frame["point"] = [each.point for each in comparisons]
        frame["baseline_point"] = [each.baseline_point for each in comparisons]
    caption = describe_method(plan, count)
    for name in plan.metrics:
        if not METRICS[name].list_cells(plan):
            caption += f" This study has no data for {METRICS[name].title.lower()}."
    for reason in dict.fromkeys(each.reason for each in comparisons if each.reason):
        caption += f" There is no verdict or interval where {reason}."
    layout = Layout(
        frame.assign(metric=[METRICS[each.metric].title for each in comparisons]), {}, ["metric"]
    )
    return [
        Table("verdict", "Verdict", caption, frame, 2, layout),
        _build_tradeoffs_table(plan, comparisons),
        build_power_table(plan, comparisons, count),
    ]


def tabulate_comparisons(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    rows = [
        (
            each.metric,
            each.variant,
            each.verdict,
            *each.changes,
            METRICS[each.metric].unit,
            each.p_value,
        )
        for each in comparisons
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def describe_method(plan: Plan, count: int) -> str:
    seeds = f"{len(plan.seeds)} seeds" if plan.seeds[1:] else "one seed"
    text = (
        f"Each variant's change from {plan.baseline or 'an ntp variant'}, the next-token baseline, "
        f"with {seeds}. Intervals and p allow for grouped rows, for seeds and for {count} "
        f"comparisons, so that the chance of any false claim is at most {100 * plan.alpha:g}%."
    )
    single = " One seed can show that two runs differ, never that a method is better."
    return text if plan.seeds[1:] else text + single


def describe_finding(plan: Plan, comparison: Comparison) -> tuple[str, str]:
    """Return the comparison's column of `TRADEOFF_COLUMNS`, and its verdict in words."""
    verdict, unit = comparison.verdict, _format_unit(comparison)
    size, (_, low, high) = plan.get_effect_size(comparison.metric), comparison.changes
    if verdict in ("better", "worse"):
        return "gains" if verdict == "better" else "costs", verdict
    if verdict != UNCLEAR:
        reason = "one seed" if verdict == RUNS_DIFFER else comparison.reason
        return "undecided", f"{verdict}: {reason}" if verdict else "no result yet"
    if not plan.seeds[1:]:
        return "undecided", f"{UNCLEAR}: one seed is too little data to bound the effect"
    if (bound := max(-low, high)) <= size:
        return "no_large_effect", f"no effect larger than {math.ceil(100 * bound) / 100:g}{unit}"
    return "undecided", f"{UNCLEAR}: too little data to rule out {size:.2f}{unit}"


def format_change(comparison: Comparison) -> str:
    change, low, high = comparison.changes
    interval = "" if math.isnan(low) else f" [{low:+.2f}, {high:+.2f}]"
    return "" if math.isnan(change) else f"{change:+.2f}{_format_unit(comparison)}{interval}"


def _format_unit(comparison: Comparison) -> str:
    unit = METRICS[comparison.metric].unit
    return unit if unit == "%" else f" {unit}"


def _build_tradeoffs_table(plan: Plan, comparisons: Sequence[Comparison]) -> Table:
    cells: dict[tuple[str, str], dict[str, list[str]]] = {}
    for each in comparisons:
        column, finding = describe_finding(plan, each)
        text = format_change(each) if column in ("gains", "costs") else finding
        row = cells.setdefault((each.variant, each.point), {name: [] for name in TRADEOFF_COLUMNS})
        row[column].append(f"{METRICS[each.metric].title}: {text}")
    rows = [
        (
            f"{variant} at {point}" if point else variant,
            *("; ".join(v) or None for v in row.values()),
        )
        for (variant, point), row in cells.items()
    ]
    caption = f"The verdict by variant: what each gains and costs against {plan.baseline}."
    frame = pd.DataFrame(rows, columns=["variant", *TRADEOFF_COLUMNS])
    return Table("tradeoffs", "Gains and costs", caption, frame)


def build_power_table(plan: Plan, comparisons: Sequence[Comparison], count: int) -> Table:
    metric_count, rows = len(Counter(each.metric for each in comparisons)), []
    for each in comparisons:
        metric, size = METRICS[each.metric], plan.get_effect_size(each.metric)
        deviations, basis, interaction = [*metric.assumed_deviations], "assumed", 0.0
        strata = {stratum for _, stratum in metric.list_cells(plan)}
        group_count = len(strata) * plan.test_rows.get(each.metric, 0)
        if estimate := each.estimate:
            group_count = estimate.groups
            if not each.reason and estimate.errors[0][0]:
                measured = estimate.compute_deviations()
                interaction = estimate.interaction_error * (group_count * len(plan.seeds)) ** 0.5
                deviations[: len(measured)] = measured
                basis = "measured" if measured[1:] else "rows measured"
        model = PowerModel(
            deviations[0],
            deviations[1],
            plan.alpha,
            metric_count,
            count // metric_count,
            interaction,
        )
        detectable = 100 * model.compute_detectable_effect(group_count, len(plan.seeds))
        groups_needed, seeds_needed = model.find_sizes(size / 100) or (None, None)
        sizes = (group_count, len(plan.seeds), detectable, size, metric.unit)
        rows.append((each.metric, each.variant, *sizes, seeds_needed, groups_needed, basis))
    caption = (
        f"The smallest true change that this study finds with probability {POWER:.0%}, and a study "
        "that would find the effect size. With one seed there is no such change, and the sizes "
        f"are missing where {MAX_SEEDS} seeds would not do. Estimates from few seeds are rough."
    )
    frame = pd.DataFrame(rows, columns=["metric", "variant", *POWER_COLUMNS], dtype=object)
    layout = Layout(
        frame.assign(metric=[METRICS[name].title for name in frame.metric]), {}, ["metric"]
    )
    return Table("power", "Power", caption, frame, 2, layout)
