"""A control: another source's substitutes, dealt to unrelated targets of the same split."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from conceptlab.concepts.proposals import Proposal, copy_weights

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    like: pd.DataFrame,
    *,
    seed: Annotated[int, Field(description="Decides the permutation.")] = 0,
) -> list[Proposal]:
    """Another source's substitutes, each moved to an unrelated target, as a control.

    A target that failed in `like`, the other source's sets, fails here.
    """
    from conceptlab.concepts.shuffled_words import shuffle_words

    rows = zip(shuffle_words(like, seed), targets.word, like.weights, strict=True)
    return [
        None if words is None else copy_weights(words, target, weights)
        for words, target, weights in rows
    ]
