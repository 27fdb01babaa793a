"""A sweep: each point against its own baseline, and the points that validation data chooses."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import pandas as pd

from conceptlab.config.sweep import group_competing_points
from conceptlab.report import figures, power, verdict
from conceptlab.report.comparison import Comparison, compare_variants
from conceptlab.report.metrics import get_metric
from conceptlab.report.results import Plan, Results
from conceptlab.report.selection import (
    METRIC_SCORES,
    choose_point,
    list_diverged_variants,
    tabulate_scores,
)
from conceptlab.report.table import Table


class SweepSummary:
    """Points that differ only in training settings compete. Others are separate conditions."""

    def __init__(self, plan: Plan, results: Results) -> None:
        self._plan = plan
        self._results = {name: results.select_point(name) for name in plan.points}
        self._values = pd.DataFrame([*plan.points.values()], [*plan.points], dtype=object)
        self._conditions = group_competing_points(plan.points)
        self._metrics = [name for name in plan.metrics if get_metric(name, plan).list_cells(plan)]

    @cached_property
    def _comparisons(self) -> dict[tuple[str, str, str, str], Comparison]:
        """Every pair that could be chosen counts, since a lucky seed is lucky on test rows too."""
        pairs = [pair for names in self._conditions for pair in product(names, names)]
        found = compare_variants(self._plan, self._results, pairs)
        return {(c.metric, c.variant, c.point, c.baseline_point): c for c in found}

    @cached_property
    def _scores(self) -> pd.DataFrame:
        return tabulate_scores(self._plan, self._results)

    @cached_property
    def _diverged(self) -> dict[str, set[tuple[str, str]]]:
        """By metric, the pairs of a point and a variant that diverged. "" has those of any."""
        diverged = {
            metric: {
                (point, variant)
                for point, results in self._results.items()
                for variant in list_diverged_variants(
                    results, with_tasks=not metric or get_metric(metric, self._plan).needs_tasks
                )
            }
            for metric in ["", *self._metrics]
        }
        for each in self._comparisons.values():
            diverged[each.metric].update(each.diverged)
            diverged[""].update(each.diverged)
        return diverged

    def _list_diverged_points(self, variant: str, metrics: Sequence[str]) -> set[str]:
        return {point for m in metrics for point, name in self._diverged[m] if name == variant}

    def _choose_variant_point(self, variant: str, names: Sequence[str]) -> str | None:
        """A variant has one point for all metrics, so its gains and costs are one model's."""
        scores = self._scores.loc[variant]
        diverged = self._list_diverged_points(variant, self._metrics or [""])
        is_ranked = self._plan.selection == "concept_ranking"
        # A validation split can be too small for any swap of substitutes.
        is_ranked = is_ranked and scores.validation_ranking[[*names]].notna().any()
        score = "validation_ranking" if is_ranked else "validation_loss"
        return choose_point(scores, names, diverged, score)

    def _choose_baseline_point(self, metric: str, names: Sequence[str]) -> str | None:
        if not (baseline := self._plan.baseline) or metric not in METRIC_SCORES:
            return None
        diverged = self._list_diverged_points(baseline, [metric])
        return choose_point(self._scores.loc[baseline], names, diverged, METRIC_SCORES[metric])

    def list_chosen_comparisons(self) -> list[Comparison]:
        baseline, chosen = self._plan.baseline, []
        variants = [name for name in self._plan.variants if baseline and name != baseline]
        for metric, names, variant in product(self._metrics, self._conditions, variants):
            point = self._choose_variant_point(variant, names)
            if not point and self._list_diverged_points(variant, self._metrics).issuperset(names):
                point = names[0]
            if point:
                options = {name: self._comparisons[metric, variant, point, name] for name in names}
                best = self._choose_baseline_point(metric, names)
                chosen.append(options[best] if best else _select_weakest([*options.values()]))
        return chosen

    def build_selection_table(self) -> Table:
        plan, metrics = self._plan, dict[tuple[str, str | None], list[str]]()
        for variant, names in product(plan.variants, self._conditions):
            if variant != plan.baseline:
                metrics[variant, self._choose_variant_point(variant, names)] = ["all"]
                continue
            for metric in self._metrics:
                point = self._choose_baseline_point(metric, names)
                metrics.setdefault((variant, point), []).append(metric)
        scores = self._scores
        is_shown = scores.notna().any() | scores.columns.isin(
            ["validation_ranking", "validation_loss"]
        )
        if scores.in_domain_loss.equals(scores.validation_loss):
            is_shown["in_domain_loss"] = False
        frame = scores.loc[:, is_shown].assign(
            chosen=["yes" if key in metrics else "no" for key in scores.index],
            chosen_for=[", ".join(metrics.get(key, [])) or None for key in scores.index],
            diverged=["yes" if key[::-1] in self._diverged[""] else "no" for key in scores.index],
        )
        caption = (
            "Means over seeds on validation data, without intervals since they only choose. Among "
            "points that differ only in training settings, each variant takes the best validation "
            f"{plan.selection.replace('_', ' ')}, and the baseline its best point for each metric."
        )
        return Table(
            "sweep_selection",
            "Choice of points",
            caption + self._describe_divergence(),
            self._insert_values(frame.reset_index()),
            self._values.shape[1] + 1,
        )

    def build_tables(self) -> list[Table]:
        count, divergence = len(self._comparisons), self._describe_divergence()
        caption = f"Each point has its own baseline. {verdict.describe_method(self._plan, count)}"
        caption += verdict.describe_external_variants(self._plan, [*self._comparisons.values()])
        note = (
            " The baseline is at the point that validation rows choose for each metric. Without "
            "validation scores, it is at the point that is least favourable to the variant."
        )
        chosen = self.list_chosen_comparisons()
        return [
            *verdict.build_verdict_tables(self._plan, chosen, count, note + divergence),
            Table(
                "sweep",
                "Effect at each point",
                caption + divergence,
                self._tabulate_points(),
                self._values.shape[1] + 2,
            ),
        ]

    def build_power_table(self) -> Table:
        """Return the power at every point, also before any is chosen."""
        return power.build_power_table(self._plan, self._list_own_pairs(), len(self._comparisons))

    def plot_figure(self, name: str) -> figures.ReportFigure:
        if name == "verdict":
            return figures.plot_forest(self.list_chosen_comparisons())
        return figures.plot_sweep(self._plan, self._tabulate_points(), [*self._values])

    def _describe_divergence(self) -> str:
        names = [f"{variant} at {point}" for point, variant in sorted(self._diverged[""])]
        return f" These diverged, and lose: {', '.join(names)}." if names else ""

    def _list_own_pairs(self) -> list[Comparison]:
        return [each for each in self._comparisons.values() if each.point == each.baseline_point]

    def _tabulate_points(self) -> pd.DataFrame:
        own = self._list_own_pairs()
        frame = verdict.tabulate_comparisons(own).assign(point=[each.point for each in own])
        return self._insert_values(frame)

    def _insert_values(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put the swept values first, and the name of the point's directory last."""
        values = self._values.loc[frame.point].reset_index(drop=True).map(str)
        return pd.concat([values, frame.drop(columns="point"), frame.point], axis=1)


def _select_weakest(options: Sequence[Comparison]) -> Comparison:
    """Return the comparison that is least favourable to the variant, of those with each baseline
    point. It is `better` only if all are, and has no verdict while one has none."""
    finite = [each for each in options if not each.diverged]

    def get_strength(each: Comparison) -> tuple[bool, bool, float]:
        gain = each.estimate.mean * each.definition.better if each.estimate else 0
        return each.estimate is not None, each.verdict == "better", gain

    return min(finite, key=get_strength, default=options[0])
