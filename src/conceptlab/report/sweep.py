"""A sweep: each point against its own baseline, and the points that validation data chooses."""

import math
from functools import cached_property
from itertools import product

import pandas as pd

from conceptlab.config.sweep import TUNED_PREFIXES
from conceptlab.report import figures, verdict
from conceptlab.report.comparison import Comparison, compare_variants
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Table

SCORES = ["validation_ranking", "validation_loss", "fine_tuning_loss"]


class SweepSummary:
    """Points that differ only in training settings compete. Others are separate conditions."""

    def __init__(self, plan: Plan, results: Results) -> None:
        self._plan = plan
        self._results = {name: results.select_point(name) for name in plan.points}
        self._values = pd.DataFrame([*plan.points.values()], [*plan.points], dtype=object)
        self._conditions: dict[str, list[str]] = {}
        for name, values in plan.points.items():
            fixed = [value for key, value in values.items() if not key.startswith(TUNED_PREFIXES)]
            self._conditions.setdefault(repr(fixed), []).append(name)

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        """Every pair that could be chosen counts, since a lucky seed is lucky on test rows too."""
        pairs = [pair for names in self._conditions.values() for pair in product(names, names)]
        return compare_variants(self._plan, self._results, pairs)

    @cached_property
    def _scores(self) -> pd.DataFrame:
        """Each variant's validation scores at each point, and whether that point is `chosen`."""
        index = pd.MultiIndex.from_tuples(
            [*product(self._plan.variants, self._plan.points)], names=["variant", "point"]
        )
        table = pd.DataFrame([self._average_scores(*key) for key in index], index, SCORES)
        table["chosen"] = False
        for variant, names in product(self._plan.variants, self._conditions.values()):
            rows = table.loc[variant].loc[names]
            if rows.validation_loss.notna().all():
                keys = SCORES[self._plan.selection != "concept_ranking" :]
                ordered = rows.sort_values(
                    keys, ascending=[key != SCORES[0] for key in keys], kind="stable"
                )
                table.loc[(variant, ordered.index[0]), "chosen"] = True
        return table

    def _average_scores(self, variant: str, point: str) -> tuple[float, float, float]:
        plan, results = self._plan, self._results[point]
        runs = results.read_rows("validation", ["variant", "concept_ranking", "loss"])
        runs = runs[runs.variant == variant]
        if len(runs) < len(plan.trained) * len(plan.seeds):
            return math.nan, math.nan, math.nan
        curves = results.read_rows("fine_tuning_curves", ["variant", "step", "validation_loss"])
        last = curves[(curves.variant == variant) & (curves.step == curves.step.max())]
        return runs.concept_ranking.mean(), runs.loss.mean(), last.validation_loss.mean()

    def list_chosen_comparisons(self) -> list[Comparison]:
        chosen, baseline = self._scores.chosen, self._plan.baseline
        return [
            each
            for each in self._comparisons
            if chosen[each.variant, each.point] and chosen[baseline, each.baseline_point]
        ]

    def build_selection_table(self) -> Table:
        frame = self._scores.reset_index()
        frame = self._insert_values(
            frame.assign(chosen=frame.chosen.map({True: "yes", False: "no"}))
        )
        caption = (
            "Means over seeds on validation data, without intervals since they only choose. Among "
            "points that differ only in training settings, each variant and the baseline take the "
            f"best validation {self._plan.selection.replace('_', ' ')}, and then the lowest losses."
        )
        return Table(
            "sweep_selection", "Choice of points", caption, frame, self._values.shape[1] + 1
        )

    def build_tables(self) -> list[Table]:
        count = len(self._comparisons)
        caption = f"Each point has its own baseline. {verdict.describe_method(self._plan, count)}"
        return [
            *verdict.build_verdict_tables(self._plan, self.list_chosen_comparisons(), count),
            Table(
                "sweep",
                "Effect at each point",
                caption,
                self._tabulate_points(),
                self._values.shape[1] + 2,
            ),
        ]

    def build_power_table(self) -> Table:
        """Return the power at every point, also before any is chosen."""
        own = [each for each in self._comparisons if each.point == each.baseline_point]
        return verdict.build_power_table(self._plan, own, len(self._comparisons))

    def plot_figure(self, name: str) -> figures.ReportFigure:
        if name == "verdict":
            return figures.plot_forest(self.list_chosen_comparisons())
        return figures.plot_sweep(self._tabulate_points(), [*self._values])

    def _tabulate_points(self) -> pd.DataFrame:
        own = [each for each in self._comparisons if each.point == each.baseline_point]
        frame = verdict.tabulate_comparisons(own).assign(point=[each.point for each in own])
        return self._insert_values(frame)

    def _insert_values(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put the swept values first, and the name of the point's directory last."""
        values = self._values.loc[frame.point].reset_index(drop=True).map(str)
        return pd.concat([values, frame.drop(columns="point"), frame.point], axis=1)
