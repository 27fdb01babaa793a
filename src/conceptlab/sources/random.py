"""A control: sets like another source's in size and word frequency, without their meaning."""

from random import Random
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from conceptlab.concepts.proposals import Proposal, copy_weights

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    like: pd.DataFrame,
    *,
    seed: Annotated[int, Field(description="Decides the words.")] = 0,
) -> list[Proposal]:
    """Random words, as many and as frequent as another source's, as a control.

    A target that failed in `like`, the other source's sets, fails here.
    """
    from conceptlab.concepts.random_words import sample_words
    from conceptlab.concepts.sets import build_slots

    spans = zip(like.sentence, like.start, strict=True)
    return [
        None
        if members is None
        else copy_weights(sample_words(slot, members, Random(f"{seed} {span}")), slot.word, weights)
        for slot, members, weights, span in zip(
            build_slots(like), like.members, like.weights, spans, strict=True
        )
    ]
