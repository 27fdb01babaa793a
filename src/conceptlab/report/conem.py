"""The CONEM paper's Table 4, the choice of recipes, and each concept's nearest words."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from conceptlab.config.study import COMBINED
from conceptlab.report.dropped import build_dropped_table
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Layout, Table, get_interval_columns

BASELINES = {"label_names": "Label names", "gen_z": "Gen-Z", "tfidf": "TF-IDF"}
SHORT_FORMS = {
    **{"CONEM ": "", "Separate": "Sep.", "Combined": "Comb.", "The paper": "Paper"},
    **{"the paper's": "paper's", "the best": "best", "natural language": "Gen-Z"},
}
PAPER_ROWS = {"natural_language": "natural language", "separate": "Separate", COMBINED: "Combined"}


def compute_chance_f1(fractions: Sequence[float]) -> float:
    """Return the asymptotic macro-F1 of uniform guessing for these label `fractions`."""
    return sum(2 * fraction / (len(fractions) * fraction + 1) for fraction in fractions) / len(
        fractions
    )


def build_tables(plan: Plan, results: Results) -> list[Table]:
    answers = results.read_rows(
        "conem_answers", ["method", "dataset", "group", "label", "prediction"]
    )
    return [
        _build_macro_f1_table(
            plan, results.read_records("conem_metrics").to_dict("records"), answers
        ),
        _build_recipes_table(results.read_records("conem_runs")),
        _build_nearest_words_table(results.read_records("conem_runs")),
        build_dropped_table("conem_dropped", results.read_records("conem_counts")),
    ]


def _build_macro_f1_table(
    plan: Plan, runs: Sequence[Mapping[str, Any]], answers: pd.DataFrame
) -> Table:
    by_method = {(run["method"], run["dataset"]): run for run in runs}
    intervals = {
        key: _bootstrap_f1_interval(rows) for key, rows in answers.groupby(["method", "dataset"])
    }
    fractions = {run["dataset"]: run["label_shares"] for run in runs}
    sizes = {run["dataset"]: run["n"] for run in runs}
    names = list(plan.datasets)

    def get_values(method: str, name: str) -> list[Any]:
        return [by_method.get((method, dataset), {}).get(name) for dataset in names]

    def get_measurements(method: str) -> list[tuple[Any, ...]]:
        bounds = (intervals.get((method, name), (None, None)) for name in names)
        return [
            (f1, *both) for f1, both in zip(get_values(method, "macro_f1"), bounds, strict=True)
        ]

    rows: list[list[Any]] = [
        ["Test rows", *map(sizes.get, names)],
        [
            "Majority rate (accuracy)",
            *(max(fractions[n]) if n in fractions else None for n in names),
        ],
        ["Chance", *(compute_chance_f1(fractions[n]) if n in fractions else None for n in names)],
        *([BASELINES[method], *get_measurements(method)] for method in plan.baselines),
    ]
    for run in ("separate", COMBINED):
        rows += [
            [f"CONEM {run.title()}, the paper's recipe", *get_measurements(f"{run}_paper")],
            [f"CONEM {run.title()}, the best recipe", *get_measurements(f"{run}_best")],
            [f"Best recipe for {run.title()}", *get_values(f"{run}_best", "recipe")],
        ]
    for key, title in PAPER_ROWS.items():
        printed = [entry["paper_f1"].get(key) for entry in plan.datasets.values()]
        if any(printed):
            rows.append([f"The paper: {title}", *printed])
    columns = [f"{n} (stand-in)" if entry["stand_in"] else n for n, entry in plan.datasets.items()]
    caption = (
        "Macro-F1 on test rows, with a 95% bootstrap interval over them, for one seed. "
        "An interval is missing where resampling never changes the score. "
        "Validation rows chose the best recipe: for each data set under "
        "Separate, and by their mean under Combined. Chance is uniform guessing. A held-out set "
        "has no Separate run, and its TF-IDF learns from the other sets. The paper's figures "
        "(Peck and Chen) come from other rows."
    )
    records = [{"method": method} for method, *_ in rows]
    for record, (_, *cells) in zip(records, rows, strict=True):
        for column, cell in zip(columns, cells, strict=True):
            values = cell if isinstance(cell, tuple) else (cell, None, None)
            record.update(zip(get_interval_columns(column), values, strict=True))
    frame = pd.DataFrame(records, dtype=object)
    title = "Generative classification (the CONEM paper's Table 4)"
    return Table(
        "conem", title, caption, frame, paper_layout=_build_paper_layout(plan, frame, columns)
    )


def _build_paper_layout(plan: Plan, frame: pd.DataFrame, datasets: list[str]) -> Layout:
    """Return the paper's layout, with a row per data set and a column per method."""
    table = frame.set_index("method")[datasets].T
    ours = [name for name in table if name.startswith("CONEM") or name in BASELINES.values()]
    table = table[[*ours, *(name for name in table if name.startswith("The paper"))]]
    caption = (
        "Macro-F1 on test rows, for one seed. CONEM's "
        "Separate (Sep.) embeddings are trained on one data set, and its Combined (Comb.) ones on "
        "all that are not held out. "
        "Validation rows chose the best recipe. Gen-Z is zero-shot, by descriptions of the labels. "
        "Intervals are in the CSV file. The paper's figures (Peck and Chen) are from other rows "
        "and training settings, and are not comparable on stand-in data."
    )
    table = (
        table.rename(columns=_shorten_method).rename_axis(index="data", columns=None).reset_index()
    )
    pairs = zip(datasets, plan.datasets, strict=True)
    held_out = {label for label, name in pairs if name in plan.held_out_datasets}
    return Layout(
        table,
        dict.fromkeys(map(_shorten_method, ours), 1),
        caption=caption,
        bold_note="The best of our methods is bold, however small its lead.",
        compares_columns=True,
        is_competitor=lambda row, column: not (row["data"] in held_out and "Sep." in column),
    )


def _shorten_method(name: str) -> str:
    for long, short in SHORT_FORMS.items():
        name = name.replace(long, short)
    return name


def _bootstrap_f1_interval(answers: pd.DataFrame) -> tuple[float, float]:
    """Return a cluster-bootstrap interval, or NaNs if resampling never changes the score."""
    truth, predicted = (pd.get_dummies(answers[c], dtype=int) for c in ("label", "prediction"))
    both, either = (
        counts.fillna(0).groupby(answers.group).sum().to_numpy()
        for counts in (2 * truth * predicted, truth.add(predicted, fill_value=0))
    )
    if len(both) < 2:
        return math.nan, math.nan

    def compute_f1(groups: np.ndarray) -> float:
        present = either[groups].sum(0)
        return float(np.mean(both[groups].sum(0)[present > 0] / present[present > 0]))

    options = {"method": "percentile", "n_resamples": 1000, "rng": 0, "vectorized": False}
    low, high = bootstrap([np.arange(len(both))], compute_f1, **options).confidence_interval
    return (low, high) if low < high else (math.nan, math.nan)


def _build_recipes_table(runs: pd.DataFrame) -> Table:
    frame = runs.reindex(columns=["run", "recipe", "validation_macro_f1"])
    caption = (
        "Macro-F1 on validation rows, by which the best recipe of each run is chosen. They "
        "only choose, so they have no intervals."
    )
    return Table(
        "conem_recipes",
        "Recipes",
        caption,
        frame,
        2,
        Layout(frame, {"validation_macro_f1": 1}, ["run"]),
    )


def _build_nearest_words_table(runs: pd.DataFrame) -> Table:
    rows = [
        (concept, run["recipe"], ", ".join(json.dumps(word, ensure_ascii=False) for word in words))
        for run in runs.to_dict("records")
        if run["run"] == COMBINED
        for concept, words in run["nearest_words"].items()
    ]
    frame = pd.DataFrame(sorted(rows), columns=["concept", "recipe", "nearest_tokens"])
    caption = (
        "The vocabulary tokens nearest by cosine to each concept of the Combined runs. "
        "A concept of several tokens has the nearest to each, in order."
    )
    return Table("conem_words", "Nearest words", caption, frame, 2)
