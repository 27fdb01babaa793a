"""The metrics of the verdict, and the tables of the concept-level ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import pandas as pd

from conceptlab.config.evidence import FILE_TEST_SET
from conceptlab.config.study import BASE, COMBINED
from conceptlab.report.results import MODEL, Plan, Results
from conceptlab.report.table import Layout, Table, get_interval_columns
from conceptlab.statistics.correlation import compute_spearman_terms
from conceptlab.statistics.intervals import Estimate, estimate_mean

RUN = [*MODEL, "seed"]
Cells = list[tuple[str, str]]


class Metric(NamedTuple):
    title: str
    definition: str
    list_cells: Callable[[Plan], Cells]
    """The pairs of a training domain and a test set that count."""
    read_rows: Callable[[Results], pd.DataFrame]
    """Observations with the columns of `RUN`, `stratum`, `group`, `value` and `weight`."""
    assumed_deviations: tuple[float, float]
    """Rough standard deviations of a difference over groups and seeds, until there are results."""
    unit: str = "points"
    better: int = 1
    """The sign of a change for the better."""
    is_proportion: bool = False
    needs_tasks: bool = False
    """It measures the fine-tuned models."""

    def convert_value(self, value: float) -> float:
        """Return a mean of values as the tables show it. A perplexity's values are losses."""
        return math.exp(min(value, 99)) if self.unit == "%" else float(value)

    def convert_change(self, change: float) -> float:
        """Return a difference of values in `unit`. A perplexity's values are losses."""
        return 100 * (math.expm1(min(change, 99)) if self.unit == "%" else change)


def _read_token_losses(results: Results) -> pd.DataFrame:
    rows = results.add_document_groups(results.read_rows("sentences"))
    return rows.assign(stratum=rows.domain, value=-rows.log_prob, weight=rows.tokens)


def _read_correctness(results: Results) -> pd.DataFrame:
    rows = results.read_answers()
    return rows.assign(stratum=rows.task, value=rows.prediction == rows.label, weight=1)


def _read_rankings(results: Results) -> pd.DataFrame:
    rows = results.append_combined_rows(results.add_document_groups(results.read_rows("ranking")))
    rows = rows[(rows.domain == rows.train_domain) | (rows.variant == BASE)]
    return rows.assign(stratum=rows.domain + "/" + rows.source, value=rows.accuracy, weight=1)


def _scale_swap_deviations(plan: Plan, rows: pd.DataFrame) -> pd.DataFrame:
    """Double each `value`'s distance from its mean, which makes it the target's influence.

    A swap belongs to two targets, so the mean has twice the error of independent targets' mean.
    """
    if not plan.has_swapped_distractors:
        return rows
    means = rows.groupby([*RUN, "stratum"]).value.transform("mean").to_numpy()
    return rows.assign(value=2 * rows.value - means)


def _read_gaps(results: Results) -> pd.DataFrame:
    rows = results.read_rows("substitute_scores", [*RUN, "gold", "group", "gap"])
    groups = rows.gold + "/" + rows.group.astype(str).astype(rows.gold.dtype)
    return rows.assign(stratum=rows.gold, group=groups, value=rows.gap, weight=1)


def _read_correlation_terms(results: Results) -> pd.DataFrame:
    rows = results.read_rows("sentence_scores", [*RUN, "gold", "row", "score", "cosine"])
    rows = rows.assign(
        stratum=rows.gold,
        group=[*map("{}/{}".format, rows.gold, rows.row, strict=True)],
        value=0.0,
        weight=1,
    )
    for _, part in rows.groupby([*RUN, "gold"]):
        terms = compute_spearman_terms(part.score.to_numpy(), part.cosine.to_numpy())
        rows.loc[part.index, "value"] = terms
    return rows


def _read_benchmark_correctness(results: Results) -> pd.DataFrame:
    rows = results.read_rows("benchmark_documents", [*RUN, "benchmark", "group", "correct"])
    return rows.assign(stratum=rows.benchmark, value=rows.correct, weight=1)


def _read_metric_values(name: str, results: Results) -> pd.DataFrame:
    rows = results.read_rows("metric_scores", [*RUN, "metric", "test_set", "group", "value"])
    rows = rows[rows.metric == name]
    return rows.assign(stratum=rows.test_set, weight=1)


def _list_domain_pairs(plan: Plan, in_domain: bool) -> Cells:
    pairs = product(plan.trained, plan.domains)
    return [(a, b) for a, b in pairs if COMBINED not in (a, b) and (a == b) == in_domain]


def _list_gold_cells(metric: str) -> Callable[[Plan], Cells]:
    return lambda plan: [*product(plan.trained, plan.test_sets.get(metric, []))]


METRICS = {
    "concept_ranking": Metric(
        "Concept ranking",
        "How often a model prefers a substitute of a test sentence's word to a substitute of "
        "another test word. Any model that ignores the context scores 0.5.",
        lambda plan: [(d, f"{d}/{source}") for d in plan.trained for source in plan.ranked_sources],
        _read_rankings,
        (0.08, 0.002),
    ),
    "cross_domain_perplexity": Metric(
        "Cross-domain perplexity",
        "Next-token perplexity on the test sentences of the other domains. Lower is better.",
        lambda plan: _list_domain_pairs(plan, in_domain=False),
        _read_token_losses,
        (0.08, 0.003),
        "%",
        -1,
    ),
    "in_domain_perplexity": Metric(
        "In-domain perplexity",
        "Next-token perplexity on test sentences of the training domain. Lower is better.",
        lambda plan: _list_domain_pairs(plan, in_domain=True),
        _read_token_losses,
        (0.08, 0.003),
        "%",
        -1,
    ),
    "downstream_accuracy": Metric(
        "Downstream accuracy",
        "Accuracy on each task's test rows after fine-tuning, averaged over the tasks.",
        lambda plan: [*product(plan.tuned_domains, plan.tasks)],
        _read_correctness,
        (0.2, 0.003),
        is_proportion=True,
        needs_tasks=True,
    ),
    "substitute_ranking": Metric(
        "Substitute ranking",
        "Generalized average precision (GAP) of a word's candidate substitutes, ranked by their "
        "probability after the left context, against people's judgments.",
        _list_gold_cells("substitute_ranking"),
        _read_gaps,
        (0.03, 0.002),
    ),
    "sentence_similarity": Metric(
        "Sentence similarity",
        "Spearman's rho between people's ratings of sentence pairs and the cosine of the "
        "sentences' mean last hidden states.",
        _list_gold_cells("sentence_similarity"),
        _read_correlation_terms,
        (0.12, 0.003),
    ),
    "benchmark_accuracy": Metric(
        "Benchmark accuracy",
        "The metric acc of lm-evaluation-harness, averaged over the listed tasks.",
        _list_gold_cells("benchmark_accuracy"),
        _read_benchmark_correctness,
        (0.2, 0.003),
        is_proportion=True,
    ),
}
INTERVALS = (
    "Values are means over seeds, with 95% intervals over test rows and seeds. An interval is "
    "missing where there is only one group of rows."
)


def get_metric(name: str, plan: Plan) -> Metric:
    """Return a built-in metric, or an entry of `catalog.metrics`."""
    if not (entry := plan.catalog_metrics.get(name)):
        return METRICS[name]
    return Metric(
        name,
        entry.description,
        lambda plan: [(d, FILE_TEST_SET if entry.has_file else d) for d in plan.trained],
        partial(_read_metric_values, name),
        (0.2, 0.003),
        better=1 if entry.higher_is_better else -1,
    )


def format_metric_name(name: str) -> str:
    """Return the metric's name as it stands inside a sentence."""
    return METRICS[name].title.lower() if name in METRICS else name


def describe_metric(name: str, plan: Plan) -> str:
    if name == "concept_ranking" and not plan.has_swapped_distractors:
        return (
            "How often a model prefers a synonym of a test sentence's word to a random word. A "
            "model that ignores the context can score far above 0.5, so do not cite these figures."
        )
    return get_metric(name, plan).definition


def read_observations(name: str, plan: Plan, results: Results) -> pd.DataFrame:
    """Return the rows of the metric `name` that count in the verdict."""
    metric = get_metric(name, plan)
    rows, cells = metric.read_rows(results), metric.list_cells(plan)
    rows = rows[pd.MultiIndex.from_frame(rows[["train_domain", "stratum"]]).isin(cells)]
    return _scale_swap_deviations(plan, rows) if name == "concept_ranking" else rows


def is_binary(rows: pd.DataFrame) -> bool:
    """Return whether every `value` is 0 or 1, so that a catalog metric is an accuracy."""
    return bool(rows.value.isin([0, 1]).all())


def list_empty_strata(name: str, plan: Plan, results: Results) -> list[str]:
    """Return the test sets that were scored but have no row, since no target had a partner."""
    if name != "concept_ranking":
        return []
    jobs = (r for r in results.provenance_records if r.get("rule") == "score_concept_ranking")
    domains = {job["wildcards"]["domain"] for job in jobs if not job.get("diverged")}
    scored = {f"{domain}/{source}" for domain, source in product(domains, plan.ranked_sources)}
    rows = results.read_rows("ranking")[["domain", "source"]].drop_duplicates()
    found = {f"{domain}/{source}" for domain, source in rows.itertuples(index=False)}
    return [stratum for _, stratum in METRICS[name].list_cells(plan) if stratum in scored - found]


def build_tables(plan: Plan, results: Results) -> list[Table]:
    return [
        _build_ranking_table(plan, results),
        *(
            _build_gold_table(n, plan, results)
            for n in ("substitute_ranking", "sentence_similarity")
        ),
        _build_benchmark_table(plan, results),
        *(_build_catalog_table(name, plan, results) for name in plan.catalog_metrics),
    ]


def _summarize(
    plan: Plan,
    rows: pd.DataFrame,
    keys: list[str],
    index: Sequence[tuple[str, ...]],
    compute_interval: Callable[[Estimate], tuple[float, float]] = Estimate.compute_interval,
) -> list[tuple[float, ...]]:
    """Return the mean and interval at each of `index`, whose last key is the variant."""
    estimates = {
        key: estimate_mean(part.assign(stratum=0))
        for key, part in rows.groupby(keys)
        if part.seed.nunique() == plan.count_runs(key[-1])
    }
    return [
        (each.mean, *compute_interval(each)) if each else (math.nan,) * 3
        for each in map(estimates.get, index)
    ]


def _build_ranking_table(plan: Plan, results: Results) -> Table:
    rows, keys = _read_rankings(results), ["domain", "source", "variant"]
    index = [*product(plan.trained, plan.ranked_sources, [BASE, *plan.variants])]
    corpora = pd.concat(
        [results.read_rows("corpora"), results.read_rows("combined").assign(domain=COMBINED)]
    )
    texts = corpora[corpora.split == "train"].groupby("domain").sentence.agg(" ".join)
    vocabulary = texts.str.lower().str.findall(r"\w+").map(set) if len(texts) else texts
    is_seen = pd.Series(
        [w.lower() in vocabulary[d] for w, d in zip(rows.word, rows.domain, strict=True)],
        rows.index,
        bool,
    )
    frame = pd.DataFrame(index, columns=keys)
    columns = {"ranking": rows, "ranking_seen": rows[is_seen], "ranking_unseen": rows[~is_seen]}
    for name, part in columns.items():
        summary = pd.DataFrame(
            _summarize(plan, _scale_swap_deviations(plan, part), keys, index),
            columns=get_interval_columns(name),
        )
        frame = frame.join(summary)
    metric, definition = METRICS["concept_ranking"], describe_metric("concept_ranking", plan)
    caption = f"{definition} A variant is favoured on its own source's sets. {INTERVALS}"
    layout = Layout(frame, dict.fromkeys(columns, 1), ["domain", "source"])
    return Table("concept_ranking", metric.title, caption, frame, 3, layout)


def _build_gold_table(name: str, plan: Plan, results: Results) -> Table:
    metric, column = METRICS[name], "gap" if name == "substitute_ranking" else "rho"
    index = [
        (gold, *model)
        for gold in plan.test_sets.get(name, [])
        for model in plan.list_models(plan.trained)
    ]
    values = _summarize(plan, metric.read_rows(results), ["gold", *MODEL], index)
    rows = [(*key, *value) for key, value in zip(index, values, strict=True)]
    frame = pd.DataFrame(rows, columns=["gold", *MODEL, *get_interval_columns(column)])
    layout = Layout(frame, {column: 1}, ["gold"])
    return Table(name, metric.title, f"{metric.definition} {INTERVALS}", frame, 3, layout)


def _build_catalog_table(name: str, plan: Plan, results: Results) -> Table:
    metric, keys = get_metric(name, plan), ["test_set", *MODEL]
    index = [
        *dict.fromkeys(
            (test_set, *model)
            for domain, test_set in metric.list_cells(plan)
            for model in plan.list_models([domain])
        )
    ]
    scores = metric.read_rows(results)
    method = (
        Estimate.compute_proportion_interval if is_binary(scores) else Estimate.compute_interval
    )
    values = _summarize(plan, scores, keys, index, method)
    rows = [(*key, *value) for key, value in zip(index, values, strict=True)]
    frame = pd.DataFrame(rows, columns=[*keys, *get_interval_columns("value")])
    direction = "Higher" if metric.better > 0 else "Lower"
    caption = f"{metric.definition} {direction} is better. {INTERVALS}"
    layout = Layout(frame, {"value": metric.better}, ["test_set"])
    return Table(name, metric.title, caption, frame, 3, layout)


def _build_benchmark_table(plan: Plan, results: Results) -> Table:
    keys = ["benchmark", "task", "metric"]
    rows = results.read_rows("benchmark_metrics", [*keys, *RUN, "value"])
    values = {
        key: part.value.mean()
        for key, part in rows.groupby([*keys, *MODEL])
        if len(part) == plan.count_runs(key[-1])
    }
    index = [
        (*k, *m)
        for k in sorted({key[:3] for key in values})
        for m in plan.list_models(plan.trained)
    ]
    frame = pd.DataFrame(
        [(*key, values.get(key)) for key in index], columns=[*keys, *MODEL, "value"]
    )
    caption = (
        "The metrics of lm-evaluation-harness, averaged over seeds. They have no intervals, since "
        "only the harness knows how each is aggregated; the verdict has one for acc."
    )
    return Table("benchmark_accuracy", "Benchmarks", caption, frame, 5)
