"""The planned runs that have no result, each failed, pending or not applicable."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import pandas as pd

from conceptlab.config.report import JobOutcome
from conceptlab.config.study import BASE, COMBINED
from conceptlab.report.metrics import RUN, get_metric
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Table

FAILED, PENDING, NOT_APPLICABLE = STATES = ("failed", "pending", "not applicable")
STAGES = {
    "sentences": "perplexity",
    "ranking": "concept ranking",
    "answers": "fine-tuning",
    "substitute_scores": "substitute ranking",
    "sentence_scores": "sentence similarity",
    "benchmark_documents": "benchmark",
    "metric_scores": "metric",
    "validation": "validation",
    "conem_runs": "CONEM training",
    "conem_metrics": "CONEM classification",
    "probes": "probes",
}
"""By kind of result."""
COLUMNS = ["train_domain", "variant", "state", "stage", "tested_on", "missing_seeds", "reason"]
_RECORD_KINDS = ("conem_runs", "conem_metrics")
_TEST_SET_LABELS = ("task", "domain", "benchmark", "test_set", "dataset")
Labels = dict[str, Any]
"""The columns that name a run in its results, with its values."""


def list_missing_runs(plan: Plan, results: Results, failures: Sequence[JobOutcome]) -> pd.DataFrame:
    """Return `COLUMNS` for each run, failed ones first. `failures` are the jobs known to fail."""
    rows, planned = [], _list_planned_runs(plan)
    for point, (kind, runs) in product(plan.points or [""], planned.items()):
        own = results.select_point(point) if point else results
        if missing := _remove_finished_runs(runs, kind, own):
            outcomes = [
                *(each for each in failures if each.kind in (kind, f"{point}/{kind}")),
                *_iter_finished_outcomes(plan, kind, own),
            ]
            rows += [_describe_run(kind, run, point, outcomes) for run in missing]
    return pd.DataFrame(sorted(rows, key=lambda row: STATES.index(row[2])), columns=COLUMNS)


def build_missing_table(runs: pd.DataFrame) -> Table:
    """Return `runs` with one row for those that differ only in their seed or test set."""
    for name in ("missing_seeds", "tested_on"):
        others = [column for column in COLUMNS if column != name]
        runs = runs.groupby(others, sort=False, as_index=False)[[name]].agg(", ".join)
    caption = "A value that needs one of these runs is a dash in the tables, and has no verdict."
    return Table("missing_runs", "Runs without a result", caption, runs[COLUMNS], 2)


def _list_planned_runs(plan: Plan) -> dict[str, list[Labels]]:
    runs = _list_ncp_runs(plan) if "ncp" in plan.parts else {}
    if "conem" in plan.parts:
        trained = [name for name in plan.datasets if name not in plan.held_out_datasets]
        scopes = map("_".join, product(["separate", COMBINED], ["paper", "best"]))
        runs["conem_runs"] = _combine_labels([{}], run=[*trained, COMBINED], recipe=[*plan.recipes])
        runs["conem_metrics"] = _combine_labels(
            [{}], method=[*plan.baselines, *scopes], dataset=[*plan.datasets]
        )
    return runs | ({"probes": [{}]} if "probes" in plan.parts else {})


def _list_ncp_runs(plan: Plan) -> dict[str, list[Labels]]:
    def list_models(domains: Sequence[str], base_seeds: Sequence[int] = (0,)) -> list[Labels]:
        return [
            dict(zip(RUN, (*model, seed), strict=True))
            for model in plan.list_models(domains)
            for seed in (base_seeds if model[1] == BASE else plan.seeds)
        ]

    models, domains = list_models(plan.trained), [d for d in plan.domains if d != COMBINED]
    scored = _combine_labels(models, domain=domains)
    ranked = [run for run in scored if run["train_domain"] in (run["domain"], COMBINED, BASE)]
    tuned = list_models([d for d in plan.trained if d in plan.tuned_domains], plan.seeds)
    return {
        "sentences": scored,
        "ranking": ranked if plan.ranked_sources else [],
        "answers": _combine_labels(models[:1], task=plan.tasks, tuned=[False])
        + _combine_labels(tuned, task=plan.tasks, tuned=[True]),
        "substitute_scores": models if plan.test_sets.get("substitute_ranking") else [],
        "sentence_scores": models if plan.test_sets.get("sentence_similarity") else [],
        "benchmark_documents": _combine_labels(
            models, benchmark=plan.test_sets.get("benchmark_accuracy", [])
        ),
        "metric_scores": [
            run | {"metric": name, "test_set": test_set}
            for name in plan.catalog_metrics
            for run in models
            for test_set in dict.fromkeys(
                test_set
                for domain, test_set in get_metric(name, plan).list_cells(plan)
                if run["train_domain"] in (domain, BASE)
            )
        ],
        "validation": models[1:] if plan.points else [],
    }


def _combine_labels(runs: Sequence[Labels], **choices: Sequence[object]) -> list[Labels]:
    """Return each of `runs` with each combination of `choices`."""
    return [
        run | dict(zip(choices, values, strict=True))
        for run in runs
        for values in product(*choices.values())
    ]


def _remove_finished_runs(runs: list[Labels], kind: str, results: Results) -> list[Labels]:
    if not runs:
        return []
    names = [*runs[0]]
    rows = (
        results.read_records(kind)
        if kind in _RECORD_KINDS
        else results.read_rows(kind, names or None)
    )
    if not names:
        return runs if rows.empty else []
    finished = {*rows.reindex(columns=names).drop_duplicates().itertuples(index=False, name=None)}
    return [run for run in runs if (*run.values(),) not in finished]


def _iter_finished_outcomes(plan: Plan, kind: str, results: Results) -> Iterator[JobOutcome]:
    """Yield the outcomes that need no log: of jobs that left no rows, and of unplanned ones."""
    for record in results.select_kind(kind).provenance_records:
        labels = JobOutcome.build_labels(record["rule"], record["wildcards"], record["settings"])
        if error := record.get("diverged"):
            yield JobOutcome(kind=kind, labels=labels, reason=f"It diverged: {error}")
        else:
            reason = "The job found no test rows that it can score."
            yield JobOutcome(kind=kind, labels=labels, state="not applicable", reason=reason)
    if kind == "conem_metrics":
        reason = "A held-out data set has no Separate run."
        methods = ["separate_paper", "separate_best"]
        for labels in _combine_labels([{}], method=methods, dataset=plan.held_out_datasets):
            yield JobOutcome(kind=kind, labels=labels, state="not applicable", reason=reason)


def _describe_run(kind: str, run: Labels, point: str, outcomes: Sequence[JobOutcome]) -> list[str]:
    labels = {name: str(value) for name, value in run.items()}
    matches = (
        (each.state, each.reason)
        for each in outcomes
        if all(each.labels.get(name, value) == value for name, value in labels.items())
    )
    state, reason = next(matches, (PENDING, "It has not finished."))
    variant = labels.get("variant") or labels.get("method") or labels.get("recipe", "")
    trained = labels.get("train_domain") or labels.get("run", "")
    return [
        "" if trained == BASE else trained,
        f"{variant} at {point}" if point else variant,
        state,
        "untuned answers" if run.get("tuned") is False else labels.get("metric", STAGES[kind]),
        next((labels[name] for name in _TEST_SET_LABELS if name in labels), ""),
        labels.get("seed", ""),
        reason,
    ]
