"""The NCP paper's Table 2."""

import math
from statistics import fmean
from typing import Any

import pandas as pd

from conceptlab.config.study import BASE
from conceptlab.report import published
from conceptlab.report.results import MODEL, Plan, Results
from conceptlab.report.table import Layout, Table, get_interval_columns
from conceptlab.statistics.intervals import estimate_mean

MEASURES = ("accuracy", "macro_f1", "most_probable_accuracy", "invalid_share")
ANSWER_OF = {"accuracy": "prediction", "most_probable_accuracy": "most_probable"}
PAPER_HEADERS = {
    **{"empathetic_dialogues": "Emo", "hate_speech": "Hate", "suicidal_ideation": "SI-R"},
    **{"politifact": "Fake", "logical_fallacy": "Log", "amazon_polarity": "Pol"},
    **{"snli": "SNLI", "glue": "GLUE", "spam": "Spam"},
}
MISSING_VALUE = (math.nan, math.nan, math.nan)


def build_tables(plan: Plan, results: Results) -> list[Table]:
    keys = ["task", *MODEL, "tuned"]
    runs = results.read_records("metrics").to_dict("records")
    answers = dict(list(results.read_answers().groupby(keys)))
    by_model: dict[tuple[Any, ...], list[Any]] = {}
    for run in runs:
        by_model.setdefault(tuple(run[key] for key in keys), []).append(run)
    runs_by_task = {run["task"]: run for run in runs}  # all models share a task's test rows

    def summarize_cell(measure: str, *key: Any) -> tuple[float, float, float]:
        found = by_model.get(key, [])
        if len(found) != (len(plan.seeds) if key[-1] else 1):
            return MISSING_VALUE
        return fmean(run[measure] for run in found), *_compute_interval(measure, answers.get(key))

    def get_measurements(measure: str, *model: Any) -> list[float]:
        return [value for task in plan.tasks for value in summarize_cell(measure, task, *model)]

    def get_task_values(field: str) -> list[Any]:
        return [
            v for task in plan.tasks for v in (runs_by_task.get(task, {}).get(field), None, None)
        ]

    rows = [["n", "test rows", "", *get_task_values("n")]]
    rows.append(["accuracy", "majority class", "", *get_task_values("majority_rate")])
    for measure in MEASURES:
        rows.append([measure, "base, untuned", "", *get_measurements(measure, BASE, BASE, False)])
        for domain, variant in plan.list_models(plan.tuned_domains):
            values = get_measurements(measure, domain, variant, True)
            rows.append([measure, variant, "" if domain == BASE else domain, *values])
    columns = [column for task in plan.tasks for column in get_interval_columns(task)]
    frame = pd.DataFrame(rows, columns=["measure", "variant", "domain", *columns], dtype=object)
    caption = (
        "Results on each task's test rows, as means over seeds. The two accuracies have 95% "
        "intervals over test rows and seeds, unless there is one group of rows. The other measures "
        "have none. The majority class is that of the test rows."
    )
    title = "Fine-tuned on each task (the NCP paper's Table 2)"
    layout = Layout(frame.rename(columns={"domain": "train_domain"}))
    return [Table("downstream", title, caption, frame, 3, layout, _build_paper_layout(plan, frame))]


def _build_paper_layout(plan: Plan, frame: pd.DataFrame) -> Layout:
    labels, note = ["variant", "domain"], published.OTHER_SETUP
    rows = frame.loc[frame.measure == "accuracy", [*labels, *plan.tasks]].reset_index(drop=True)
    order = {name: index for index, name in enumerate(plan.variants)}
    rows = rows.sort_values("variant", key=lambda c: c.map(order), kind="stable", ignore_index=True)
    if plan.has_published:
        paper = rows[labels].reset_index().merge(published.read_published_accuracies())
        both = [rows.assign(origin="ours"), paper.set_index("index").assign(origin="paper")]
        rows = pd.concat(both).sort_index(kind="stable")[[*labels, "origin", *plan.tasks]]
        note = (
            "The paper's figures are from other corpora, instructions and test rows, so compare "
            "only their size. Its EmpatheticDialogues has fewer labels, and is not comparable."
        )
    caption = (
        "Accuracy on each task's test rows: the greedy answer equals the label. "
        f"Intervals are in the CSV file. {note}"
    )
    headers = {task: PAPER_HEADERS.get(task, task) for task in plan.tasks}
    caption += "".join(
        f" {short} is {task}." for task, short in headers.items() if short.lower() != task.lower()
    )
    tuned = {BASE, *plan.variants}
    return Layout(
        rows.rename(columns={"domain": "train_domain", **headers}),
        dict.fromkeys(headers.values(), 1),
        caption=caption,
        bold_note="The best of our fine-tuned models is bold in each task that has all results, "
        "however small its lead.",
        is_competitor=lambda row, _: row["variant"] in tuned and row.get("origin") != "paper",
    )


def _compute_interval(measure: str, answers: pd.DataFrame | None) -> tuple[float, float]:
    if answers is None or measure not in ANSWER_OF:
        return MISSING_VALUE[1:]
    correct = answers[ANSWER_OF[measure]] == answers.label
    return estimate_mean(
        answers.assign(stratum=0, value=correct, weight=1)
    ).compute_proportion_interval()
