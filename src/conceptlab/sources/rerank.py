"""The best of WordNet's candidates in each context."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    ranking: pd.DataFrame,
    *,
    keep: Annotated[
        int, Field(gt=0, description="Substitutes to keep for each target, at most.")
    ] = 5,
    min_score: Annotated[
        float,
        Field(
            ge=0,
            le=1,
            description="Past a target's best substitute, keep those with this "
            "estimated chance to be acceptable.",
        ),
    ] = 0.3,
) -> list[list[str]]:
    """WordNet's synonyms and near hypernyms, ranked in context by a small model.

    `ranking` is what `conceptlab.concepts.ranking.rank_candidates` returns.
    """
    retained: dict[tuple[str, int], list[str]] = defaultdict(list)
    for row in ranking.sort_values("score", ascending=False, kind="stable").itertuples():
        best = retained[row.sentence, row.start]
        if not best or (len(best) < keep and row.score >= min_score):
            best.append(row.candidate)
    return [retained[span] for span in zip(targets.sentence, targets.start, strict=True)]
