"""An objective of your own. Name it in a variant:

catalog:
  variants:
    margin: {objective: "objective.py:build_margin_terms", source: dictionary, margin: 2}
"""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from conceptlab import EncodedText, Term

if TYPE_CHECKING:  # planning imports this file
    from torch import Tensor


def build_margin_terms(text: EncodedText, *, margin: NonNegativeFloat = 1.0) -> list[Term]:
    """Keeps each substitute within `margin` nats of the word itself."""

    def pool_scores(scores: Tensor) -> Tensor:
        return -(scores[0].detach() - scores[1:] - margin).relu().sum()

    return [Term([text.span]), *(Term(target.spans, pool=pool_scores) for target in text.targets)]
