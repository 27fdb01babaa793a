"""The verdict, each variant's gains and costs, its seeds' values, and the study's power."""

import math
from collections.abc import Sequence

import pandas as pd

from conceptlab.config.training import UNCHECKED_DATA_NOTE
from conceptlab.report.comparison import RUNS_DIFFER, UNCLEAR, Comparison, compare_variants
from conceptlab.report.metrics import format_metric_name, get_metric
from conceptlab.report.power import build_power_table
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Layout, Table

COLUMNS = ["metric", "variant", "verdict", "change", "change:low", "change:high", "unit", "p"]
TRADEOFF_COLUMNS = ["gains", "costs", "no_large_effect", "undecided"]
SEED_COLUMNS = ["metric", "variant", "seed", "variant_value", "baseline_value", "change", "unit"]


def build_tables(plan: Plan, results: Results) -> list[Table]:
    comparisons = compare_variants(plan, {"": results})
    return build_verdict_tables(plan, comparisons, len(comparisons))


def build_verdict_tables(
    plan: Plan, comparisons: Sequence[Comparison], count: int, note: str = ""
) -> list[Table]:
    """`count` is the number of comparisons that the correction allows for. `note` ends the
    verdict's caption."""
    frame = tabulate_comparisons(comparisons)
    if plan.points:
        frame["point"] = [each.point for each in comparisons]
        frame["baseline_point"] = [each.baseline_point for each in comparisons]
    caption = describe_method(plan, count) + describe_external_variants(plan, comparisons)
    for name in plan.metrics:
        if not get_metric(name, plan).list_cells(plan):
            caption += f" This study has no data for {get_metric(name, plan).title.lower()}."
    for reason in dict.fromkeys(each.reason for each in comparisons if each.reason):
        caption += f" There is no verdict or interval where {reason}."
    layout = Layout(frame.assign(metric=[each.definition.title for each in comparisons]))
    return [
        Table("verdict", "Verdict", caption + note, frame, 2, layout),
        _build_tradeoffs_table(plan, comparisons),
        _build_seed_table(plan, comparisons),
        build_power_table(plan, comparisons, count),
    ]


def tabulate_comparisons(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    rows = [
        (
            each.metric,
            each.variant,
            each.verdict,
            *each.changes,
            each.definition.unit,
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


def describe_external_variants(plan: Plan, comparisons: Sequence[Comparison]) -> str:
    shared, text = {each.variant for each in comparisons if each.has_shared_model}, ""
    for name in plan.external_variants:
        text += f" {name} was trained outside this study. {UNCHECKED_DATA_NOTE}"
        if name in shared:
            text += (
                " One model serves several of its seeds, so it counts as one run: its interval is "
                "widened by the baseline's spread over seeds, and it is never better or worse."
            )
    return text


def describe_finding(plan: Plan, comparison: Comparison) -> tuple[str, str]:
    """Return the comparison's column of `TRADEOFF_COLUMNS`, and its verdict in words."""
    verdict, unit = comparison.verdict, format_unit(comparison.definition.unit)
    size, (_, low, high) = plan.get_effect_size(comparison.metric), comparison.changes
    if verdict in ("better", "worse"):
        return "gains" if verdict == "better" else "costs", verdict
    if verdict != UNCLEAR:
        reason = "one seed" if verdict == RUNS_DIFFER else comparison.reason
        return "undecided", f"{verdict}: {reason}" if verdict else "no result yet"
    if not plan.seeds[1:] or comparison.has_shared_model:
        return "undecided", f"{UNCLEAR}: one seed is too little data to bound the effect"
    if (bound := max(-low, high)) <= size:
        return "no_large_effect", f"no effect larger than {math.ceil(100 * bound) / 100:g}{unit}"
    return "undecided", f"{UNCLEAR}: too little data to rule out {size:.2f}{unit}"


def describe_effect_sizes(plan: Plan, comparisons: Sequence[Comparison]) -> str:
    metrics = {each.metric: each.definition for each in comparisons}
    return ", ".join(
        f"{plan.get_effect_size(name):.2f}{format_unit(metric.unit)} for {format_metric_name(name)}"
        for name, metric in metrics.items()
    )


def format_change(comparison: Comparison) -> str:
    change, low, high = comparison.changes
    interval = "" if math.isnan(low) else f" [{low:+.2f}, {high:+.2f}]"
    unit = format_unit(comparison.definition.unit)
    return "" if math.isnan(change) else f"{change:+.2f}{unit}{interval}"


def format_unit(unit: str) -> str:
    return unit if unit == "%" else f" {unit}"


def _build_tradeoffs_table(plan: Plan, comparisons: Sequence[Comparison]) -> Table:
    cells: dict[str, dict[str, list[str]]] = {}
    for each in comparisons:
        column, finding = describe_finding(plan, each)
        text = format_change(each) if column in ("gains", "costs") else finding
        row = cells.setdefault(each.label, {name: [] for name in TRADEOFF_COLUMNS})
        row[column].append(f"{each.definition.title}: {text}")
    rows = [(label, *("; ".join(v) or None for v in row.values())) for label, row in cells.items()]
    caption = f"The verdict by variant: what each gains and costs against {plan.baseline}."
    frame = pd.DataFrame(rows, columns=["variant", *TRADEOFF_COLUMNS])
    return Table("tradeoffs", "Gains and costs", caption, frame)


def _build_seed_table(plan: Plan, comparisons: Sequence[Comparison]) -> Table:
    rows = [
        (each.metric, each.variant, seed, *values, each.definition.unit, each.point)
        for each in comparisons
        if each.estimate
        for seed, values in zip(sorted(plan.seeds), each.list_seed_values(), strict=True)
    ]
    frame = pd.DataFrame(rows, columns=[*SEED_COLUMNS, "point"])
    frame = frame if plan.points else frame[SEED_COLUMNS]
    caption = (
        "The values behind the verdict. Its intervals assume that the changes are roughly normal "
        "over seeds. A few seeds cannot show a rare failed run, so run more if one stands apart."
    )
    layout = Layout(frame.assign(metric=[get_metric(name, plan).title for name in frame.metric]))
    return Table("seed_values", "Each seed's value", caption, frame, 2, layout)
