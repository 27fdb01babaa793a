"""How good the concept sets are, and what training did to the models' word similarities."""

import pandas as pd

from conceptlab.report.results import MODEL, Plan, Results
from conceptlab.report.table import Table

QUALITY = ["source", "targets", "precision", "recall", "coverage", "substitutes"]


def build_tables(plan: Plan, results: Results) -> list[Table]:
    return [
        Table(
            "set_quality",
            "Concept sets against the gold file",
            "Each source's substitutes against those that people accepted, compared as lemmas and "
            "pooled over targets.",
            results.read_records("quality").reindex(columns=QUALITY),
        ),
        Table(
            "word_similarity",
            "Word similarity",
            "Spearman's rho between people's ratings and the cosine of two words' last hidden "
            "states, averaged over seeds. Only rho is stored, so there is no interval.",
            _average_similarity(
                plan, results.read_rows("similarity", [*MODEL, "seed", "ratings", "rho"])
            ),
            2,
        ),
    ]


def _average_similarity(plan: Plan, rows: pd.DataFrame) -> pd.DataFrame:
    complete = {
        key: part.rho.mean()
        for key, part in rows.groupby([*MODEL, "ratings"])
        if len(part) == plan.count_runs(key[1])
    }
    names = sorted(set(rows.ratings))
    table = [
        (*model, *(complete.get((*model, name)) for name in names))
        for model in (plan.list_models(plan.trained) if names else [])
    ]
    return pd.DataFrame(table, columns=[*MODEL, *(f"rho_{name}" for name in names)])
