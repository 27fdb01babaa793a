"""The study's answer in one sentence, for the report and the terminal."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from conceptlab.report.comparison import RUNS_DIFFER, UNCLEAR
from conceptlab.report.metrics import format_metric_name
from conceptlab.report.table import get_interval_columns
from conceptlab.report.verdict import format_unit

ANSWER_TABLES = ("verdict", "tradeoffs", "power")
_BASELINE = "next-token training"


def read_answer(table_directory: Path) -> str | None:
    """Return `describe_answer` of the CSV files in `table_directory`, or None if one is missing."""
    paths = {name: table_directory / f"{name}.csv" for name in ANSWER_TABLES}
    if not all(path.is_file() for path in paths.values()):
        return None
    types = dict.fromkeys(["metric", "variant", "verdict", "point"], str)
    return describe_answer(
        {
            name: pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
            for name, path in paths.items()
        }
    )


def describe_answer(frames: Mapping[str, pd.DataFrame]) -> str:
    """Return one sentence with the leading variant's gains and costs, from `ANSWER_TABLES`."""
    rows = frames["verdict"]
    if rows.empty:
        return "There is no verdict: it needs results of an ntp variant and of another variant."
    if rows.verdict.isna().all():
        return "There is no answer yet: no comparison has all of its results."
    if "point" in rows:
        rows = rows.assign(variant=rows.variant + " at " + rows.point)
    has_one_run = bool((frames["power"].seeds == 1).all())
    is_bounded = bool(frames["tradeoffs"].undecided.isna().all())
    clauses = [_describe_result(rows, has_one_run, is_bounded)]
    open_verdicts = rows.verdict[~rows.verdict.isin(["better", "worse", RUNS_DIFFER, UNCLEAR])]
    if len(open_verdicts):
        causes = join_words(open_verdicts.fillna("missing runs").unique())
        verb = "has" if len(open_verdicts) == 1 else "have"
        clauses.append(
            f"{len(open_verdicts)} of {len(rows)} comparisons {verb} no verdict ({causes})"
        )
    return "; ".join(clauses) + "."


def join_words(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def rank_variants(rows: pd.DataFrame) -> list[str]:
    """Return the variants of a verdict table: those with a gain, then with another finding.

    Among equals, fewer costs come first, then more gains, then the largest finding on the
    earliest metric.
    """

    def get_key(name: str) -> tuple[object, ...]:
        own = rows[rows.variant == name]
        gains, costs, differences = (own.verdict == v for v in ("better", "worse", RUNS_DIFFER))
        found = gains if gains.any() else costs | differences
        sizes = -own.change.astype(float).abs().where(found, 0)
        return not gains.any(), not found.any(), gains.any() * costs.sum(), -found.sum(), *sizes

    return sorted(rows.variant.unique(), key=get_key)


def _describe_result(rows: pd.DataFrame, has_one_run: bool, is_bounded: bool) -> str:
    leader, *others = rank_variants(rows)
    gains, costs, differences = (
        _describe_changes(rows[(rows.variant == leader) & (rows.verdict == verdict)])
        for verdict in ("better", "worse", RUNS_DIFFER)
    )
    if gains:
        text = (
            f"{leader} helps, at a cost: it beats {_BASELINE} in {gains}, but is worse in {costs}"
            if costs
            else f"{leader} helps: it beats {_BASELINE} in {gains}, and no cost was detected"
        )
        return text + _describe_others(rows, others, "better", "a gain")
    if costs:
        text = f"No variant is shown to help: {leader} is worse than {_BASELINE} in {costs}"
        return text + _describe_others(rows, others, "worse", "a cost")
    if differences:
        return (
            f"One run cannot show that a method helps, but that of {leader} differs from "
            f"{_BASELINE} in {differences}"
        )
    unclear = rows[rows.verdict == UNCLEAR]
    if unclear.empty:
        return "The study gives no answer"
    if is_bounded:
        return f"No variant helps or hurts: every change from {_BASELINE} is within the effect size"
    clearest = unclear.sort_values("p", kind="stable").head(1)
    _, low, high = clearest[get_interval_columns("change")].iloc[0]
    return (
        f"{'One seed cannot show that a method helps' if has_one_run else 'No effect is shown'}: "
        f"the clearest change from {_BASELINE}, that of {clearest.variant.iloc[0]} in "
        f"{_describe_changes(clearest)}, has an interval from {low:+.2f} to {high:+.2f}"
    )


def _describe_changes(rows: pd.DataFrame) -> str:
    parts = [
        f"{format_metric_name(name)} ({change:+.2f}{format_unit(unit)})"
        for name, change, unit in zip(rows.metric, rows.change, rows.unit, strict=True)
    ]
    return join_words(parts) if parts else ""


def _describe_others(rows: pd.DataFrame, names: list[str], verdict: str, noun: str) -> str:
    found = [name for name in names if name in {*rows.variant[rows.verdict == verdict]}]
    return f"; {join_words(found)} also {'have' if found[1:] else 'has'} {noun}" if found else ""
