"""The best of WordNet's candidates in each context."""

from collections import defaultdict

import pandas as pd

from conceptlab.concepts.sets import Candidates


def propose_candidates(
    targets: pd.DataFrame, ranking: pd.DataFrame, keep: int, min_score: float
) -> Candidates:
    """`ranking` is what `conceptlab.concepts.ranking.rank_candidates` returns."""
    retained: dict[tuple[str, int], list[str]] = defaultdict(list)
    for row in ranking.sort_values("score", ascending=False, kind="stable").itertuples():
        best = retained[row.sentence, row.start]
        if not best or (len(best) < keep and row.score >= min_score):
            best.append(row.candidate)
    return [retained[span] for span in zip(targets.sentence, targets.start, strict=True)]
