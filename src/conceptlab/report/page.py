"""The self-contained HTML report."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from conceptlab.config.report import ReportConfig
from conceptlab.pipeline.paths import (
    FIGURE_FORMATS,
    TABLE_FORMATS,
    list_figures,
    list_table_modules,
)
from conceptlab.report import browser, figures, glossary, metrics, verdict
from conceptlab.report.backends import describe_mixed_backends
from conceptlab.report.comparison import compare_variants
from conceptlab.report.results import Plan, Results
from conceptlab.report.sweep import SweepSummary
from conceptlab.report.table import Table

EXAMPLES_PER_DOMAIN = 4
MEDIA_TYPES = {
    **{"csv": "text/csv", "md": "text/markdown", "tex": "application/x-tex", "yaml": "text/yaml"},
    **{"pdf": "application/pdf", "svg": "image/svg+xml"},
}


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
        files = {
            f"{table.name}.{kind}": table.render(kind, context).encode()
            for table, context in self.tables
            for kind in TABLE_FORMATS
        }
        files |= {f"{f.name}.figure.{k}": f.render(k) for f in self.figures for k in FIGURE_FORMATS}
        settings = yaml.safe_dump(
            self.config.settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        files["settings.yaml"] = settings.encode()
        tables: dict[str, Table] = {table.name: table for table, _ in self.tables}
        return environment.from_string(template).render(
            study=self.config.study,
            contexts=self.config.contexts,
            settings=settings,
            earlier_code=earlier_code,
            plan=self._plan,
            tables=tables,
            comparisons=self._comparisons,
            uris={name: _build_data_uri(name, content) for name, content in files.items()},
            glossary=glossary,
            verdict=verdict,
            metrics={name: metrics.get_metric(name, self._plan) for name in self._plan.metrics},
            describe_metric=metrics.describe_metric,
            mixed_backends=describe_mixed_backends(self._plan, self._results),
            browser=browser.build_data(self._plan, self._results),
            examples=_sample_examples(self._results.read_rows("sets")),
            style=style,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _build_data_uri(name: str, content: bytes) -> str:
    return (
        f"data:{MEDIA_TYPES[name.rpartition('.')[2]]};base64,{base64.b64encode(content).decode()}"
    )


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
