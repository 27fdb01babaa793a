"""A table, and its CSV, Markdown and LaTeX forms. In each, users' text stays text."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from conceptlab.config.report import TableContext
from conceptlab.pipeline.paths import TABLE_FORMATS
from conceptlab.report.glossary import describe_column
from conceptlab.report.latex import Grid, render_floats

MISSING_VALUE = "–"
LEADING_COLUMNS = ("train_domain", "eval_domain", "variant")
"""Their order in a grid that has the first of them."""
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Layout(NamedTuple):
    """How the page and LaTeX show a table."""

    frame: pd.DataFrame
    directions: Mapping[str, int] = {}
    """The columns whose best value is bold: 1 if higher is better, -1 if lower."""
    groups: Sequence[str] = ()
    """The columns whose values delimit the rows that are compared."""
    caption: str = ""
    """In place of the table's."""
    bold_note: str = "The best value of each group of rows is bold, however small its lead."
    """It ends the caption if a value is bold."""
    compares_columns: bool = False
    """The best value is that of each row."""
    is_competitor: Callable[[Mapping[Any, Any], str], bool] = lambda row, column: True
    """False for a cell that holds a reference value, or that does not apply."""


class View(NamedTuple):
    """A grid of the page, and the LaTeX file `<name>.tex` with the same cells."""

    name: str
    title: str
    caption: str
    grid: Grid

    def render_latex(self, context: TableContext) -> str:
        return render_floats(self.name, f"{self.title}. {self.caption} {context}", self.grid)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    frame: pd.DataFrame
    label_count: int = 1
    """The leading columns that name a row."""
    layout: Layout | None = None
    """Of the whole table."""
    paper_layout: Layout | None = None
    """An excerpt in the form of a published table. If there is one, `<name>.tex` holds it."""

    def get_headers(self) -> list[str]:
        """Return the displayed columns. Outside CSV, an interval is part of its value's cell."""
        return [name for name in self.frame if not name.endswith((":low", ":high"))]

    def format_cells(self) -> list[list[str]]:
        return [
            [
                _format_value(*map(row.get, get_interval_columns(name)))
                for name in self.get_headers()
            ]
            for row in self.frame.astype(object).to_dict("records")
        ]

    def get_numeric_flags(self) -> list[bool]:
        return [
            not any(isinstance(v, str) for v in self.frame[name]) for name in self.get_headers()
        ]

    def build_grid(self, layout: Layout | None = None) -> Grid:
        """Return the cells of `layout`, by default the whole table, with one precision a column."""
        frame = (layout.frame if layout else self.frame).reset_index(drop=True)
        first_column = frame[frame.columns[:1]]
        leading = [name for name in LEADING_COLUMNS if name in frame and "train_domain" in frame]
        shown = replace(self, frame=frame[[*dict.fromkeys([*leading, *frame])]])
        names, is_numeric = shown.get_headers(), shown.get_numeric_flags()
        columns = [_format_column(frame, name) for name in names]
        return Grid(
            [describe_column(name)[0] for name in names],
            [*zip(*columns, strict=True)],
            is_numeric,
            max(1, min(self.label_count, [*is_numeric, True].index(True), len(names) - 1)),
            {
                (row, names.index(name))
                for row, name in (_find_best(frame, layout) if layout else [])
            },
            {*frame.index[(first_column != first_column.shift()).any(axis=1)]},
        )

    def list_views(self) -> list[View]:
        """Return the whole table, then its `paper_layout` if it has one."""
        whole = self.layout or Layout(self.frame)
        if not self.paper_layout:
            return [self._build_view(self.name, whole)]
        return [
            self._build_view(f"{self.name}_full", whole),
            self._build_view(self.name, self.paper_layout),
        ]

    def _build_view(self, name: str, layout: Layout) -> View:
        grid, caption = self.build_grid(layout), layout.caption or self.caption
        note = f" {layout.bold_note}" if grid.bold_cells else ""
        return View(name, self.title, caption + note, grid)

    def render(self, kind: str, context: TableContext) -> str:
        renderers = {
            "csv": self._render_csv,
            "md": self._render_markdown,
            "tex": self._render_latex,
        }
        return renderers[kind](context)

    def write(self, directory: Path, context: TableContext) -> None:
        for kind in TABLE_FORMATS:
            (directory / f"{self.name}.{kind}").write_text(
                self.render(kind, context), encoding="utf-8"
            )

    def _render_csv(self, context: TableContext) -> str:
        return render_escaped_csv(
            self.frame.assign(base_model=context.model, quantization=context.quantization)
        )

    def _render_markdown(self, context: TableContext) -> str:
        rule = ["---:" if numeric else "---" for numeric in self.get_numeric_flags()]
        header, *rows = (
            [*map(escape_markdown, row)] for row in [self.get_headers(), *self.format_cells()]
        )
        lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
        caption = escape_markdown(f"{self.caption} {context}")
        return "\n".join([f"**{escape_markdown(self.title)}.** {caption}", "", *lines, ""])

    def _render_latex(self, context: TableContext) -> str:
        return self.list_views()[-1].render_latex(context)


def _find_best(frame: pd.DataFrame, layout: Layout) -> Iterator[tuple[int, str]]:
    """Yield the row and column of each best value.

    A group has none if all its values are equal, or if one is missing, which might be the best.
    """
    groups: dict[object, dict[tuple[int, str], float]] = {}
    records = frame.astype(dict.fromkeys(layout.directions, float)).to_dict("records")
    for row, record in enumerate(records):
        for name, sign in layout.directions.items():
            if layout.is_competitor(record, name):
                key = row if layout.compares_columns else (name, *map(record.get, layout.groups))
                groups.setdefault(key, {})[row, name] = sign * record[name]
    for scores in groups.values():
        best = max(scores.values())
        if not any(map(math.isnan, scores.values())) and min(scores.values()) < best:
            yield from (cell for cell, score in scores.items() if score == best)


def _format_column(frame: pd.DataFrame, name: str) -> list[str]:
    cells = frame.reindex(columns=get_interval_columns(name)).astype(object).to_numpy()
    sizes = sorted(abs(v) for v in cells[:, 0] if isinstance(v, float) and math.isfinite(v))
    smallest = sizes[0] if sizes else 0
    digits = 2 if name in ("change", "detectable", "effect_size") else 3
    digits = 0 if smallest >= 1000 else 1 if smallest >= 100 else 2 if smallest >= 3 else digits

    def format_number(value: Any) -> str:
        if not isinstance(value, float):
            return f"{value:,}" if isinstance(value, int) else str(value)
        if name == "p" and value < 0.001:
            return "<0.001"
        text = f"{value:z,.{digits}f}" if abs(value) < 1e9 else f"{value:.2e}"
        return text.replace("-", "\N{MINUS SIGN}")

    return [
        MISSING_VALUE
        if pd.isna(value)
        else format_number(value)
        + ("" if pd.isna(low) else f" [{format_number(low)}, {format_number(high)}]")
        for value, low, high in cells
    ]


def get_interval_columns(name: str) -> list[str]:
    """Return the columns of the value `name` and its bounds. User names contain no colon."""
    return [name, f"{name}:low", f"{name}:high"]


def _format_value(value: Any, low: Any = None, high: Any = None) -> str:
    if pd.isna(value):
        return MISSING_VALUE
    if not pd.isna(low):
        return f"{_format_value(value)} [{_format_value(low)}, {_format_value(high)}]"
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 10 else f"{value:.4f}"
    return str(value)


def render_escaped_csv(frame: pd.DataFrame) -> str:
    rows = [[*map(_escape_formula, row)] for row in frame.astype(object).to_numpy()]
    safe = pd.DataFrame(rows, columns=[*map(_escape_formula, frame.columns)], dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def escape_markdown(text: str) -> str:
    # An underscore between letters starts no emphasis.
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.splitlines()))
