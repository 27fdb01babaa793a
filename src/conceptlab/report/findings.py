"""The sentences that open the report's sections."""

from collections.abc import Mapping, Sequence

import pandas as pd

from conceptlab.config.study import COMBINED
from conceptlab.report import conem, probes
from conceptlab.report.answer import join_words
from conceptlab.report.comparison import RUNS_DIFFER, UNCLEAR, Comparison
from conceptlab.report.metrics import format_metric_name
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Table
from conceptlab.report.verdict import format_change

NO_RESULT = "There is no result yet."
_SECTIONS = {
    "cross_domain_perplexity": "post-training",
    "in_domain_perplexity": "post-training",
    "downstream_accuracy": "tasks",
}
"""By metric. The others are in `concept-metrics`."""


def describe_sections(
    plan: Plan, results: Results, tables: Mapping[str, Table], comparisons: Sequence[Comparison]
) -> dict[str, str]:
    """Return each section's finding, by the id of its heading."""
    if plan.points:
        return {"points": _describe_points(plan, comparisons)}
    findings = {}
    if "ncp" in plan.parts:
        for section in ("concept-metrics", "post-training", "tasks"):
            own = [c for c in comparisons if _SECTIONS.get(c.metric, "concept-metrics") == section]
            findings[section] = _describe_verdicts(plan, own)
        findings["concepts"] = _describe_sets(tables["concept_sets"].frame)
    if "conem" in plan.parts:
        findings["embeddings"] = _describe_conem(plan, results.read_records("conem_metrics"))
    if "probes" in plan.parts:
        findings["probing"] = _describe_probes(probes.average_by_layer(results))
    return findings


def _describe_verdicts(plan: Plan, comparisons: Sequence[Comparison]) -> str:
    sentences = []
    for metric in dict.fromkeys(each.metric for each in comparisons):
        names: dict[str | None, list[str]] = {"better": [], "worse": [], RUNS_DIFFER: []}
        for each in (each for each in comparisons if each.metric == metric):
            change = f" ({format_change(each)})" * (
                each.verdict in ("better", "worse", RUNS_DIFFER)
            )
            names.setdefault(each.verdict, []).append(each.variant + change)
        clauses = [_format_clause(verdict, found) for verdict, found in names.items() if found]
        sentences.append(
            f"In {format_metric_name(metric)}, against {plan.baseline}: {'; '.join(clauses)}."
        )
    return (
        " ".join(sentences) or "The verdict tests none of these measures, so they claim no effect."
    )


def _format_clause(verdict: str | None, names: Sequence[str]) -> str:
    subject = join_words(names)
    if verdict in ("better", "worse", UNCLEAR):
        return f"{subject} {'are' if names[1:] else 'is'} {verdict}"
    return f"for {subject}, {verdict or 'there is no result yet'}"


def _describe_points(plan: Plan, comparisons: Sequence[Comparison]) -> str:
    if not comparisons:
        return f"None of the {len(plan.points)} points can be chosen yet."
    chosen = join_words(dict.fromkeys(each.label for each in comparisons))
    return (
        f"Of {len(plan.points)} points, validation data chose {chosen}. The verdict is for those."
    )


def _describe_sets(summaries: pd.DataFrame) -> str:
    rows = summaries[summaries.domain != COMBINED].dropna(subset="coverage")
    parts = [f"{_format_range(own.coverage)} in {name}" for name, own in rows.groupby("source")]
    if summaries.empty:
        return "No variant uses concept sets."
    return f"The targets that have a substitute are {join_words(parts)}." if parts else NO_RESULT


def _format_range(fractions: pd.Series[float]) -> str:
    return " to ".join(dict.fromkeys(f"{v:.0%}" for v in (fractions.min(), fractions.max())))


def _describe_conem(plan: Plan, runs: pd.DataFrame) -> str:
    scores = runs.reindex(columns=["method", "dataset", "macro_f1"]).pivot(
        index="dataset", columns="method", values="macro_f1"
    )
    held_out = plan.held_out_datasets
    trained = [name for name in plan.datasets if name not in held_out]
    labels = dict.fromkeys(label for entry in plan.datasets.values() for label in entry["labels"])
    sentences = []
    for names, subject in (
        (trained, f"{len(trained)} training data sets" if trained[1:] else "training data set"),
        (held_out, f"held-out {', '.join(held_out)}"),
    ):
        if names:
            sentences.append(f"On the {subject}, {_compare_methods(plan, scores.reindex(names))}.")
    task = f"The task is to classify a test text, with the labels {join_words(labels)}."
    return " ".join([*sentences, task])


def _compare_methods(plan: Plan, scores: pd.DataFrame) -> str:
    """`scores` has a row for each data set, and a column for each method."""
    best, paper = f"{COMBINED}_best", f"{COMBINED}_paper"
    means = scores.reindex(columns=[best, paper, *plan.baselines]).astype(float).mean(skipna=False)
    if means.isna().any():
        return "there is no result yet"
    score = (
        f"a {'mean ' if len(scores) > 1 else ''}macro-F1 of {means[best]:.3f} "
        f"({means[paper]:.3f} with the paper's recipe)"
    )
    if not plan.baselines:
        return f"CONEM Combined has {score}"
    rival = str(means[[*plan.baselines]].idxmax())
    lead = means[best] - means[rival]
    relation = "leads" if lead > 0 else "trails" if lead < 0 else "equals"
    return (
        f"CONEM Combined {relation} the best baseline, {conem.BASELINES[rival]}, with {score} "
        f"against {means[rival]:.3f}"
    )


def _describe_probes(accuracies: pd.DataFrame) -> str:
    if accuracies.empty:
        return NO_RESULT
    layer = accuracies.T["All"].idxmax()
    best, concept_count = accuracies[layer], sum(name.startswith("<") for name in accuracies.index)
    return (
        f"On held-out inputs, probes tell which of {concept_count} concepts came before a run of "
        f"random tokens with an accuracy of {best['All']:.3f} at the best layer, {layer}, against "
        f"{best['Shuffled labels']:.3f} with shuffled labels and {best['Chance']:.3f} by chance."
    )
