"""The paper's top-five comparison."""

import json

import pandas as pd

from conceptlab.report.results import MODEL, Plan, Results
from conceptlab.report.table import Table

RANKS = ["first", "second", "third", "fourth", "fifth"]


def build_tables(plan: Plan, results: Results) -> list[Table]:
    words, keys = results.read_rows("next_words"), ["prompt", *MODEL]
    rows = [
        [*names, *map(format_prediction, top.token, top.probability, strict=True)]
        for names, top in (words.groupby(keys, sort=False) if len(words) else [])
    ]
    frame = pd.DataFrame(rows, columns=[*keys, *RANKS]).sort_values("prompt", kind="stable")
    caption = (
        "Each model's five most probable next tokens, with their probabilities, for the first seed."
    )
    return [Table("next_words", "Next words", caption, frame, 3)]


def format_prediction(token: str, probability: float) -> str:
    return f"{json.dumps(token, ensure_ascii=False)} {probability:.3f}"
