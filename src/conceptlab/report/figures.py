"""The report's figures, sized for one column of a two-column paper."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from anyascii import anyascii
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conceptlab.config.study import BASE
from conceptlab.pipeline.paths import FIGURE_FORMATS
from conceptlab.report import perplexity, probes
from conceptlab.report.comparison import Comparison, compare_variants
from conceptlab.report.metrics import get_metric
from conceptlab.report.results import Plan, Results

WIDTH_INCHES = 3.15
MAX_LABEL_CHARACTERS = 30
LAST_FONT_CODE_POINT = 0x52F  # DejaVu Sans has Latin, Greek and Cyrillic
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.hashsalt": "conceptlab",  # the same results give the same bytes
    "text.parse_math": False,
}
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class ReportFigure(NamedTuple):
    name: str
    figure: Figure

    @matplotlib.rc_context(_STYLE)
    def render(self, kind: str) -> bytes:
        image = io.BytesIO()
        self.figure.savefig(image, format=kind, metadata=_METADATA[kind])
        return image.getvalue()

    def write(self, directory: Path) -> None:
        for kind in FIGURE_FORMATS:
            (directory / f"{self.name}.{kind}").write_bytes(self.render(kind))


@matplotlib.rc_context(_STYLE)
def plot_figure(name: str, plan: Plan, results: Results) -> ReportFigure:
    if name == "verdict":
        return plot_forest(compare_variants(plan, {"": results}))
    if name == "transfer":
        figure = _plot_transfer(plan, perplexity.compute_matrix(plan, results, ["ntp_ppl"]))
    elif name == "probes":
        figure = _plot_probes(probes.average_by_layer(results))
    else:
        panel = "task" if name == "fine_tuning_loss" else "train_domain"
        figure = _plot_losses(plan, results.read_rows(name.replace("loss", "curves")), panel)
    return ReportFigure(name, figure)


def _format_label(value: object) -> str:
    text = "".join(c if ord(c) <= LAST_FONT_CODE_POINT else anyascii(c) for c in str(value))
    half = MAX_LABEL_CHARACTERS // 2
    return text if len(text) <= MAX_LABEL_CHARACTERS else f"{text[:half]}…{text[1 - half :]}"


def _create_panels(
    titles: Sequence[str], height: float, columns: int = 1, footer_height: float = 0
) -> tuple[Figure, Iterator[Any]]:
    columns = max(1, min(columns, len(titles)))
    rows = -(-len(titles) // columns)
    figure = Figure(
        figsize=(WIDTH_INCHES, max(0.5, height * rows + footer_height)), layout="constrained"
    )
    if not titles:
        figure.text(0.5, 0.5, "No results to show", ha="center")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(title, loc="right" if columns == 1 else "center", weight="bold")
    return figure, iter(axes)


@matplotlib.rc_context(_STYLE)
def plot_forest(comparisons: Sequence[Comparison]) -> ReportFigure:
    """Plot one panel per metric, with each variant's interval and its seeds' changes."""
    metrics = {each.metric: each.definition for each in comparisons}
    row_count = len(comparisons) // max(1, len(metrics))
    has_conditions = row_count > len({each.variant for each in comparisons})
    height = 0.65 + (0.3 if has_conditions else 0.16) * row_count
    figure, axes = _create_panels([_format_label(m.title) for m in metrics.values()], height)
    for (name, metric), axis in zip(metrics.items(), axes, strict=True):
        rows = [each for each in comparisons if each.metric == name]
        for index, each in enumerate(rows):
            color = {"better": "#1a7f37", "worse": "#c62828"}.get(each.verdict or "", "#556070")
            axis.plot(each.changes[1:], [index, index], color=color)
            seed_changes = [change for *_, change in each.list_seed_values()]
            axis.plot(seed_changes, [index] * len(seed_changes), "|", color=color, markersize=7)
            axis.plot(each.changes[0], index, "o", color=color)
        axis.axvline(0, color="black", linewidth=0.8)
        labels = [[each.variant, *[each.point] * has_conditions] for each in rows]
        axis.set_yticks(range(len(rows)), ["\n".join(map(_format_label, each)) for each in labels])
        label = f"{metric.unit}, better →" if metric.better > 0 else f"← better, {metric.unit}"
        axis.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
        axis.xaxis.set_major_locator(MaxNLocator(4))
        limits = axis.set_xlim(axis.get_xlim())
        axis.axvspan(0, limits[metric.better > 0], color="#1a7f37", alpha=0.08, linewidth=0)
    return ReportFigure("verdict", figure)


@matplotlib.rc_context(_STYLE)
def plot_sweep(plan: Plan, table: pd.DataFrame, keys: Sequence[str]) -> ReportFigure:
    """Plot each variant's change against the key with most values, a panel per metric and rest."""
    key = max(keys, key=lambda name: table[name].nunique())
    values = [*table[key].unique()]
    if pd.to_numeric(table[key], errors="coerce").notna().all():
        values.sort(key=float)
    panels = dict(list(table.groupby(["metric", *(k for k in keys if k != key)], sort=False)))
    titles = [
        "\n".join(map(_format_label, [get_metric(metric, plan).title, *rest]))
        for metric, *rest in panels
    ]
    figure, axes = _create_panels(titles, 1.6, footer_height=0.2 + 0.1 * table.variant.nunique())
    lines = {}
    for ((name, *_), rows), axis in zip(panels.items(), axes, strict=True):
        for index, (variant, part) in enumerate(rows.groupby("variant", sort=False)):
            part = part.set_index(key).loc[values]
            x = np.arange(len(values)) + 0.05 * (index - (rows.variant.nunique() - 1) / 2)
            (lines[variant],) = axis.plot(x, part.change, "o-", color=f"C{index}")
            axis.vlines(x, part["change:low"], part["change:high"], color=f"C{index}", alpha=0.6)
        axis.axhline(0, color="black", linewidth=0.8)
        axis.set_xticks(range(len(values)), [_format_label(v.rpartition("/")[2]) for v in values])
        metric = get_metric(name, plan)
        label = f"{metric.unit}, better →" if metric.better > 0 else f"← better, {metric.unit}"
        axis.set(xlabel=_format_label(key), ylabel=label)
    _add_legend(figure, lines)
    return ReportFigure("sweep", figure)


def _plot_transfer(plan: Plan, matrix: pd.DataFrame) -> Figure:
    """Plot each model's NTP perplexity on each domain, relative to the base's."""
    values = matrix.pivot(
        index=["train_domain", "variant"], columns="eval_domain", values="ntp_ppl"
    )
    models = plan.list_models(plan.trained)[1:]
    change = 100 * (values.loc[models, plan.domains] / values.loc[BASE, BASE][plan.domains] - 1)
    limit = max(1.0, change.abs().fillna(0).max(axis=None))
    figure, (axis,) = _create_panels(
        ["Perplexity, % change from the base"], 0.9 + 0.17 * len(models)
    )
    axis.imshow(change, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axis.set_xticks(
        range(len(plan.domains)), map(_format_label, plan.domains), rotation=35, ha="right"
    )
    labels = [f"{d} / {v}" if plan.trained[1:] else v for d, v in models]
    axis.set_yticks(range(len(models)), map(_format_label, labels), size=7)
    axis.set_xlabel("evaluated on")
    for (row, column), value in np.ndenumerate(change):
        color = "white" if abs(value) > 0.6 * limit else "black"
        text = "–" if np.isnan(value) else f"{value:+.{int(limit < 100)}f}"
        axis.text(column, row, text, ha="center", va="center", color=color, size=7)
    return figure


def _plot_losses(plan: Plan, curves: pd.DataFrame, panel: str) -> Figure:
    """Plot each variant's mean losses, with one panel per value of the column `panel`."""
    colors = {BASE: "black"} | {variant: f"C{n}" for n, variant in enumerate(plan.variants)}
    groups = dict(list(curves.groupby(panel, sort=False))) if len(curves) else {}
    height = 1.15 if len(groups) > 1 else 1.8
    figure, axes = _create_panels([*map(_format_label, groups)], height, 2, 0.2 + 0.1 * len(colors))
    lines = {}
    for runs, axis in zip(groups.values(), axes, strict=True):
        for variant, rows in runs.groupby("variant", sort=False):
            mean = rows.groupby("step")[["train_loss", "validation_loss"]].mean()
            style = {"color": colors[variant], "linewidth": 1}
            axis.plot(mean.train_loss, alpha=0.2, **style)
            (lines[variant],) = axis.plot(mean.validation_loss.dropna(), ".-", **style)
        axis.set(xlabel="step", xlim=(0, runs.step.max() * 1.05))
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    if groups:
        figure.supylabel("loss per token", size=8)
    _add_legend(figure, lines)
    return figure


def _plot_probes(accuracies: pd.DataFrame) -> Figure:
    figure, axes = _create_panels(
        ["Probe accuracy"] * bool(len(accuracies)), 1.1 + 0.15 * len(accuracies)
    )
    for axis in axes:
        image = axis.imshow(accuracies, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        step = -(-accuracies.shape[1] // 5)
        axis.set_xticks(range(accuracies.shape[1])[::step], accuracies.columns[::step])
        axis.set_yticks(range(len(accuracies)), map(_format_label, accuracies.index), size=7)
        axis.set_xlabel("layer")
        figure.colorbar(image, ax=axis, location="bottom", ticks=[0, 0.5, 1])
    return figure


def _add_legend(figure: Figure, lines: dict[str, Any]) -> None:
    if lines:
        labels = [*map(_format_label, lines)]
        columns = 2 if max(map(len, labels)) < 20 else 1
        options = {"ncols": columns, "frameon": False, "handlelength": 1, "columnspacing": 1}
        figure.legend(lines.values(), labels, loc="outside lower center", **options)
