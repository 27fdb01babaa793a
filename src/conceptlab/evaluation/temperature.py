"""The control for NCP perplexity: what merely flattening the baseline's predictions gains."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from conceptlab.evaluation.perplexity import build_member_spans
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

TEMPERATURES = [round(1.05**step, 3) for step in range(-5, 26)]  # 0.78 to 3.4
Sets = Mapping[str, Sequence[Sentence]]


def score_tempered_members(
    scorer: Scorer, encoder: Encoder, validation: Sets, test: Sets
) -> pd.DataFrame:
    """Return each test member's `temperature` and `tempered_log_prob`.

    The temperature minimizes the NCP perplexity of its source's validation sets.
    """
    members, spans = build_member_spans(encoder, validation)
    scores = pd.DataFrame(
        scorer.score_with_temperatures(spans, TEMPERATURES).cpu(), columns=TEMPERATURES
    )
    targets = scores.groupby([members.source, members.sentence, members.start]).mean()
    best = targets.groupby("source").mean().idxmax(axis=1)
    members, spans = build_member_spans(encoder, test)
    # Without a validation target there is nothing to tune on.
    temperature = members.source.map(best).astype(float).fillna(1.0)
    selected, column = np.unique(temperature, return_inverse=True)
    log_probs = (
        scorer.score_with_temperatures(spans, selected.tolist())
        .cpu()
        .numpy()[range(len(spans)), column]
    )
    return pd.DataFrame({"temperature": temperature, "tempered_log_prob": log_probs.astype(float)})
