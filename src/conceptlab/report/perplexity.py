"""The NCP paper's Tables 1, 3 and 4."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.config.study import BASE, COMBINED
from conceptlab.report import published
from conceptlab.report.results import MODEL, Plan, Results
from conceptlab.report.table import Layout, Table, get_interval_columns
from conceptlab.statistics.intervals import Estimate, estimate_mean

KEYS = ["eval_domain", *MODEL]
TARGET = ["domain", *MODEL, "seed", "group", "sentence", "start"]
_RATIO = "A ratio divides a perplexity by that of the same variant trained on the evaluated domain."
_INTERVALS = (
    "Values are means over seeds, with 95% intervals over test documents and seeds. An interval is "
    "missing where there is one document, and ratios have none."
)


def _collect_observations(plan: Plan, results: Results) -> dict[str, pd.DataFrame]:
    """Return each measure's observations, as rows with a `value` and a `weight`."""
    sentences, members = (
        results.append_combined_rows(results.add_document_groups(results.read_rows(kind)))
        for kind in ("sentences", "members")
    )
    members = members.reindex(columns=[*TARGET, "source", "log_prob", "tempered_log_prob"])
    own = members.drop_duplicates(TARGET)  # a target comes first in its set
    measures = {
        "ntp_ppl": sentences.assign(value=-sentences.log_prob, weight=sentences.tokens),
        "target_ppl": own.assign(value=-own.log_prob, weight=1),
    }
    for source in plan.sources:
        targets = members[members.source == source].drop(columns="source").groupby(TARGET).mean()
        for name, column in (("ncp_ppl", "log_prob"), ("tempered", "tempered_log_prob")):
            rows = targets.assign(value=-targets[column], weight=1).dropna(subset="value")
            measures[f"{name}_{source}"] = rows.reset_index()
    accuracy = sentences.assign(value=sentences.correct_tokens, weight=sentences.tokens)
    return measures | {"ntp_accuracy": accuracy}


def compute_matrix(plan: Plan, results: Results, measures: Collection[str] = ()) -> pd.DataFrame:
    """Return each model's `measures`, by default all, on each domain. A cell needs all seeds."""
    index = [(on, *model) for on in plan.domains for model in plan.list_models(plan.trained)]
    frame = pd.DataFrame(index, columns=KEYS)
    for measure, rows in _collect_observations(plan, results).items():
        if measures and measure not in measures:
            continue
        cells = {
            key: _summarize_estimate(measure, estimate_mean(part.assign(stratum=0)))
            for key, part in rows.groupby(["domain", *MODEL])
            if part.seed.nunique() == plan.count_runs(key[-1])
        }
        is_control = measure.startswith("tempered_")
        keys = [(on, at, plan.baseline if is_control else variant) for on, at, variant in index]
        frame[get_interval_columns(measure)] = [cells.get(key, (math.nan,) * 3) for key in keys]
    return frame


def _summarize_estimate(measure: str, mean: Estimate) -> tuple[float, ...]:
    if measure == "ntp_accuracy":
        return mean.mean, *mean.compute_proportion_interval()
    return tuple(np.exp([mean.mean, *mean.compute_interval()]))


def _list_perplexity_columns(frame: pd.DataFrame) -> list[str]:
    return [c for c in frame if c.startswith(("ntp_ppl", "ncp_ppl")) and ":" not in c]


def add_ratios(frame: pd.DataFrame, own_measure: Mapping[str, str]) -> pd.DataFrame:
    """Divide each perplexity by that of the same variant trained on the evaluated domain.

    `paper_ratio` takes, for each variant, the ratio of the column that `own_measure` names.
    """
    measures = _list_perplexity_columns(frame)
    in_domain = frame[frame.train_domain == frame.eval_domain].set_index(["eval_domain", "variant"])
    divisors = in_domain[measures].reindex(
        pd.MultiIndex.from_frame(frame[["eval_domain", "variant"]])
    )
    ratios = frame[measures] / divisors.to_numpy()
    mixed = [
        ratios.at[index, own_measure[variant]] if variant in own_measure else math.nan
        for index, variant in frame.variant.items()
    ]
    return frame.assign(paper_ratio=mixed).join(ratios.rename(columns=_get_ratio_column))


def select_most_robust(frame: pd.DataFrame, own_measure: Mapping[str, str]) -> pd.DataFrame:
    """Return the variant with the lowest ratio, per pair of domains and form of the ratio."""
    forms = {"paper_ratio": own_measure} | {
        _get_ratio_column(column): dict.fromkeys(own_measure, column)
        for column in _list_perplexity_columns(frame)
    }
    out_of_domain = frame[
        (frame.train_domain != frame.eval_domain) & frame.variant.isin(own_measure)
    ]
    rows = []
    for form, measure in forms.items():
        for (train, evaluated), group in out_of_domain.groupby(
            ["train_domain", "eval_domain"], sort=False
        ):
            row = {"form": form, "train_domain": train, "eval_domain": evaluated}
            if group[form].notna().all():  # a missing variant might be the winner
                best = group[group[form] == group[form].min()]
                raw = group[measure[best.variant.iloc[0]]]
                row |= {
                    "best_variant": " & ".join(best.variant),
                    "ratio": group[form].min(),
                    **_get_winner_perplexity(best.iloc[0], raw.name),
                    "lowest_perplexity": raw.min(),
                }
            rows.append(row)
    columns = ["form", "train_domain", "eval_domain", "best_variant", "ratio"]
    beside = [*get_interval_columns("its_perplexity"), "lowest_perplexity", "tempered"]
    return pd.DataFrame(rows, columns=[*columns, *beside])


def _get_winner_perplexity(model: pd.Series[Any], measure: str) -> dict[str, float]:
    names = zip(get_interval_columns("its_perplexity"), get_interval_columns(measure), strict=True)
    control = model.get(measure.replace("ncp_ppl", "tempered")) if "ncp" in measure else math.nan
    return {
        **{variant_value: model.get(baseline_value) for variant_value, baseline_value in names},
        "tempered": control,
    }


def _get_ratio_column(measure: str) -> str:
    return measure.replace("_ppl", "_ratio", 1)


def build_tables(plan: Plan, results: Results) -> list[Table]:
    scores = compute_matrix(plan, results)
    own_measure = {
        name: f"ncp_ppl_{variant.source}" if variant.source else "ntp_ppl"
        for name, variant in plan.variants.items()
    }
    in_domain = scores[(scores.train_domain == scores.eval_domain) | (scores.variant == BASE)]
    across = add_ratios(scores.drop(columns=get_interval_columns("ntp_accuracy")), own_measure)
    robustness = select_most_robust(across, own_measure)
    layouts = _build_paper_layouts(
        plan, across.assign(ntp_accuracy=scores.ntp_accuracy), robustness
    )
    return [
        Table(
            "perplexity",
            "Perplexity in each model's own domain (the NCP paper's Table 3)",
            "Next-token (NTP) and next-concept (NCP) perplexity on test sentences. A lower NCP "
            "perplexity shows only that the objective was optimized: compare it with what a "
            f"temperature alone gives the baseline. {_INTERVALS}",
            in_domain.drop(columns="train_domain").rename(columns={"eval_domain": "domain"}),
            2,
            paper_layout=layouts[0],
        ),
        Table(
            "cross_domain",
            "Perplexity across domains (the NCP paper's Table 4)",
            "Next-token (NTP) and next-concept (NCP) perplexity on each domain's test sentences. "
            f"{_RATIO} {_INTERVALS}",
            across,
            3,
            paper_layout=layouts[1],
        ),
        Table(
            "robustness",
            "The most robust variant (the NCP paper's Table 1)",
            f"The variant with the lowest ratio, however small its lead. {_RATIO} A variant that "
            "is bad in its own domain gets a flattering ratio, so its perplexity, with a 95% "
            "interval, stands beside the lowest of any variant.",
            robustness,
            3,
            paper_layout=layouts[2],
        ),
    ]


def _build_paper_layouts(
    plan: Plan, across: pd.DataFrame, robustness: pd.DataFrame
) -> list[Layout]:
    """Return the paper's layouts of its Tables 3, 4 and 1."""
    sources = {name: variant.source for name, variant in plan.variants.items()}
    first = next(iter(plan.sources), None)
    rows = across.to_dict("records")
    own = [row.get(f"ncp_ppl_{sources.get(row['variant']) or first}", math.nan) for row in rows]
    frame = across.assign(ncp_ppl=own)[[*KEYS, "ntp_ppl", "ntp_accuracy", "ncp_ppl", "paper_ratio"]]
    pairs = ["train_domain", "eval_domain"]
    best = robustness[(robustness.form == "paper_ratio") & (robustness.train_domain != COMBINED)]
    best, note = best[[*pairs, "best_variant"]], published.OTHER_SETUP
    if plan.has_published:
        paper, note = published.read_published_perplexities(), published.NOT_COMPARABLE
        frame = frame.merge(paper, "left", KEYS)
        lowest = paper.groupby(pairs).published_paper_ratio.transform("min")
        winners = (
            paper[paper.published_paper_ratio == lowest].groupby(pairs).variant.agg(" & ".join)
        )
        best = best.join(winners.rename("published_best_variant"), pairs)
    own_domain = frame[(frame.train_domain == frame.eval_domain) | (frame.variant == BASE)]
    own_domain = own_domain.filter(regex="^(?!train_domain|.*ncp_ppl|.*paper_ratio)")
    measures = "NTP PPL is next-token perplexity on test sentences"
    ending = f"Intervals are in the CSV file. {note}"
    ratio = f"{_RATIO} It is of NTP perplexity for the baseline, and of NCP perplexity otherwise."
    return [
        Layout(
            own_domain.rename(columns={"eval_domain": "domain"}),
            {"ntp_ppl": -1, "ntp_accuracy": 1},
            ["domain"],
            f"{measures}, and NTP accuracy the fraction of tokens that are the model's first "
            f"choice. {ending}",
            "The best value of each domain is bold, however small its lead.",
        ),
        Layout(
            frame.drop(columns="ntp_accuracy"),
            {"ntp_ppl": -1, "paper_ratio": -1},
            ["eval_domain", "train_domain"],
            f"{measures}. NCP PPL is next-concept perplexity on the variant's own sets, or else "
            f"on those from {first}. {ratio} {ending}",
            "The best variant's value for each pair of domains is bold, however small its lead.",
        ),
        Layout(best, caption=f"The variant with the lowest ratio. {ratio} {note}"),
    ]
