"""The self-contained HTML report."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
import yaml

from conceptlab.config.report import ReportConfig, TableContext
from conceptlab.config.training import Variant
from conceptlab.pipeline.paths import (
    FIGURE_FORMATS,
    list_figures,
    list_table_modules,
)
from conceptlab.report import browser, figures, glossary, metrics, missing, verdict
from conceptlab.report.answer import describe_answer, rank_variants
from conceptlab.report.backends import describe_mixed_backends
from conceptlab.report.comparison import Comparison, compare_variants
from conceptlab.report.findings import describe_sections
from conceptlab.report.results import Plan, Results
from conceptlab.report.sweep import SweepSummary
from conceptlab.report.table import Table, View
from conceptlab.report.training_code import render_training_code

EXAMPLES_PER_DOMAIN = 4
FILE_TYPES = {
    "csv": ("CSV", "text/csv"),
    "md": ("Markdown", "text/markdown"),
    "tex": ("LaTeX", "application/x-tex"),
    "yaml": ("YAML", "text/yaml"),
    "pdf": ("PDF", "application/pdf"),
    "svg": ("SVG", "image/svg+xml"),
}
"""The label and media type of each suffix."""


class Download(NamedTuple):
    name: str
    label: str
    uri: str


class Report:
    """The tables and figures of a study's parts, or those that summarize a sweep."""

    def __init__(self, config: ReportConfig, results: Results) -> None:
        self.config, self._results = config, results
        plan = self._plan = Plan.from_config(config)
        self._comparisons, by_part = [], {}
        if plan.points:
            summary = SweepSummary(plan, results)
            self._comparisons = summary.list_chosen_comparisons()
            by_part["ncp"] = [*summary.build_tables(), summary.build_selection_table()]
            self.figures = [*map(summary.plot_figure, ("verdict", "sweep"))]
        else:
            for part in plan.parts:
                # The verdict's tables follow below, from the comparisons that the page shows.
                modules = [
                    m for m in map(import_module, list_table_modules([part])) if m is not verdict
                ]
                by_part[part] = [t for each in modules for t in each.build_tables(plan, results)]
            names = [name for part in plan.parts for name in list_figures(part, bool(plan.tasks))]
            self.figures = [figures.plot_figure(n, plan, results) for n in names if n != "verdict"]
            if "ncp" in plan.parts:
                found = self._comparisons = compare_variants(plan, {"": results})
                by_part["ncp"] += verdict.build_verdict_tables(plan, found, len(found))
                self.figures.append(figures.plot_forest(found))
        self.tables = [
            (table, config.contexts[part]) for part, each in by_part.items() for table in each
        ]

    def render_page(self, earlier_code: Sequence[str] = ()) -> str:
        """`earlier_code` describes accepted code behind the results."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        template, style, script = (
            Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")
            for suffix in (".html", ".css", ".js")
        )
        script += browser.read_script()
        settings = yaml.safe_dump(
            self.config.settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        plan, tables = self._plan, {table.name: table for table, _ in self.tables}
        views = {table.name: _attach_downloads(table, context) for table, context in self.tables}
        missing_runs = missing.list_missing_runs(plan, self._results, self.config.failures)
        summary_rows = _group_by_variant(self._comparisons)
        frames = {name: table.frame for name, table in tables.items()}
        return environment.from_string(template).render(
            study=self.config.study,
            contexts=self.config.contexts,
            settings=settings,
            earlier_code=earlier_code,
            settings_file=_create_download("settings", "yaml", settings.encode()),
            plan=plan,
            tables=tables,
            views=views,
            figures={
                f.name: [_create_download(f.name, kind, f.render(kind)) for kind in FIGURE_FORMATS]
                for f in self.figures
            },
            answer=describe_answer(frames) if "verdict" in frames else "",
            findings=describe_sections(plan, self._results, tables, self._comparisons),
            comparisons=self._comparisons,
            summary_rows=summary_rows,
            training_scripts=self._render_training_scripts([row[0] for row in summary_rows]),
            missing_counts=missing_runs.state.value_counts(sort=False).to_dict(),
            missing_table=missing.build_missing_table(missing_runs),
            glossary=glossary,
            verdict=verdict,
            metrics={name: metrics.get_metric(name, plan) for name in plan.metrics},
            describe_metric=metrics.describe_metric,
            mixed_backends=describe_mixed_backends(plan, self._results),
            browser=browser.build_data(plan, self._results),
            examples=_sample_examples(self._results.read_rows("sets")),
            style=style,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def _render_training_scripts(self, comparisons: Sequence[Comparison]) -> dict[str, str]:
        """Return the code that trains each compared variant at its point, by label."""
        scripts, settings_by_point = {}, {"": self.config.settings, **self.config.point_settings}
        for each in comparisons:
            if settings := settings_by_point.get(each.point):
                variant = Variant.model_validate(settings["catalog"]["variants"][each.variant])
                if code := render_training_code(variant, settings):
                    scripts[each.label] = code
        return scripts


def _create_download(stem: str, kind: str, content: bytes) -> Download:
    label, media_type = FILE_TYPES[kind]
    uri = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    return Download(f"{stem}.{kind}", label, uri)


def _attach_downloads(table: Table, context: TableContext) -> list[tuple[View, list[Download]]]:
    """Return each view with its own LaTeX. The whole table also has its CSV and Markdown."""
    pairs = []
    files = [
        _create_download(table.name, kind, table.render(kind, context).encode())
        for kind in ("csv", "md")
    ]
    for index, view in enumerate(table.list_views()):
        latex = _create_download(view.name, "tex", view.render_latex(context).encode())
        pairs.append((view, [latex] if index else [*files, latex]))
    return pairs


def _group_by_variant(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """Return each variant's comparisons. Variants with a finding come first."""
    frame = verdict.tabulate_comparisons(comparisons)
    labels = rank_variants(frame.assign(variant=[each.label for each in comparisons]))
    return [[each for each in comparisons if each.label == label] for label in labels]


def _sample_examples(sets: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a seeded sample of each domain's targets, with every source's set."""
    if sets.empty:
        return []
    target_columns = ["domain", "sentence", "start", "end"]
    shuffled = sets[target_columns].drop_duplicates().sample(frac=1, random_state=0)
    selected = sets.merge(shuffled.groupby("domain").head(EXAMPLES_PER_DOMAIN))
    return [
        {
            "domain": domain,
            "parts": (sentence[:start], sentence[start:end], sentence[end:]),
            "sets": {
                source: "(failed)" if members is None else ", ".join(members[1:]) or "(none)"
                for source, members in zip(rows.source, rows.members, strict=True)
            },
        }
        for (domain, sentence, start, end), rows in selected.groupby(target_columns)
    ]
