"""A model's similarity of two sentences, which the report correlates with people's ratings."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from conceptlab.evaluation.model_under_test import ModelUnderTest


def score_rows(model: ModelUnderTest, rows: pd.DataFrame) -> list[float]:
    """The cosine of two sentences' mean last hidden states.

    `rows` has the sentences in `a` and `b`.
    """
    from torch.nn.functional import cosine_similarity

    indices = {text: index for index, text in enumerate(sorted({*rows.a, *rows.b}))}
    states = model.embed([*indices]).double()
    first, second = (states[[indices[text] for text in side]] for side in (rows.a, rows.b))
    return cosine_similarity(first, second).tolist()
