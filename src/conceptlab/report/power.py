"""The table `power`: what the study can detect, and what the effect size would need."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pandas as pd

from conceptlab.config.study import COMBINED
from conceptlab.report.comparison import Comparison
from conceptlab.report.metrics import get_metric
from conceptlab.report.results import Plan
from conceptlab.report.table import Layout, Table
from conceptlab.statistics.power import MAX_SEEDS, POWER, PowerModel

ENOUGH = "already enough"
COLUMNS = [
    *("metric", "variant", "test_groups", "seeds", "detectable", "effect_size", "unit", "needed"),
    *("seeds_needed", "rows_needed", "groups_needed", "basis"),
]


class _Sizes(NamedTuple):
    seeds: int
    groups: int
    rows: int


def build_power_table(plan: Plan, comparisons: Sequence[Comparison], count: int) -> Table:
    """`count` is the number of comparisons that the correction allows for."""
    metric_count, rows = len({each.metric for each in comparisons}), []
    for each in comparisons:
        metric, size = each.definition, plan.get_effect_size(each.metric)
        model, sizes, basis = _build_model(plan, each, metric_count, count // metric_count)
        effect = math.log1p(size / 100) if metric.unit == "%" else size / 100
        detectable, *needs = _find_needs(model, sizes, effect)
        change = detectable if math.isnan(detectable) else metric.convert_change(detectable)
        values = (sizes.groups, sizes.seeds, change, size, metric.unit, *needs, basis)
        rows.append((each.metric, each.variant, *values))
    caption = (
        f"The smallest true change that this study finds with probability {POWER:.0%}. To find the "
        "effect size, it needs either the given seeds with its own test rows, or the given rows "
        "with its own seeds. A number is missing where none would do, as with one seed or too few "
        "test groups. Estimates from few seeds are rough."
    )
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    layout = Layout(frame.assign(metric=[get_metric(name, plan).title for name in frame.metric]))
    return Table("power", "Power", caption, frame, 2, layout)


def _build_model(
    plan: Plan, comparison: Comparison, metric_count: int, comparisons_per_metric: int
) -> tuple[PowerModel, _Sizes, str]:
    """Return the model, the study's sizes and the basis, from results as far as there are any."""
    metric = comparison.definition
    # The sources of a domain share its sentences, and `combined` has those of the other domains.
    names = {stratum.partition("/")[0] for _, stratum in metric.list_cells(plan)}
    set_count = len(names - {COMBINED}) or 1
    group_count = row_count = set_count * plan.test_rows.get(comparison.metric, 0)
    deviations, basis, fraction = [*metric.assumed_deviations], "assumed", 1 / set_count
    interaction = measured_effect = 0.0
    if estimate := comparison.estimate:
        group_count, row_count = estimate.groups, comparison.measurements[0].row_count
        fraction = comparison.measurements[0].terms.smallest_stratum_size / group_count
        if not comparison.reason and estimate.errors[0][0]:
            measured, measured_effect = estimate.compute_deviations(), estimate.mean
            measured = measured[:1] if comparison.has_shared_model else measured
            interaction = estimate.interaction_error * (group_count * len(plan.seeds)) ** 0.5
            deviations[: len(measured)] = measured
            basis = "measured" if measured[1:] else "rows measured"
    model = PowerModel(
        deviations[0],
        deviations[1],
        plan.alpha,
        metric_count,
        comparisons_per_metric,
        interaction,
        comparison.is_proportion,
        measured_effect,
        fraction,
    )
    seed_count = 1 if comparison.has_shared_model else len(plan.seeds)
    return model, _Sizes(seed_count, group_count, row_count), basis


@cache
def _find_needs(
    model: PowerModel, sizes: _Sizes, effect: float
) -> tuple[float, str, int | None, int | None, int | None]:
    """Return the detectable effect, the needs in words, and the seeds, rows and groups needed."""

    def count_rows(group_count: int) -> int:
        return math.ceil(group_count * sizes.rows / sizes.groups) if sizes.groups else group_count

    seed_count = model.find_seed_count(effect, sizes.groups)
    group_count = model.find_group_count(effect, sizes.seeds)
    row_count = group_count and count_rows(group_count)
    if model.compute_power(effect, sizes.groups, sizes.seeds) >= POWER:
        text = ENOUGH
    elif seed_count or row_count:
        options = {"seeds": seed_count, "test rows": row_count}
        text = " or ".join(f"{count:,} {name}" for name, count in options.items() if count)
    elif both := model.find_sizes(effect):
        text = f"{max(both[1], sizes.seeds)} seeds and {count_rows(both[0]):,} test rows"
    else:
        text = f"over {MAX_SEEDS} seeds"
    detectable = model.compute_detectable_effect(sizes.groups, sizes.seeds)
    return detectable, text, seed_count, row_count, group_count
