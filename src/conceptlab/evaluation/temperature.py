"""The control for NCP perplexity: what merely flattening the baseline's predictions gains."""

import numpy as np
import pandas as pd

from conceptlab.evaluation.perplexity import Sets, concatenate_tables, iter_member_batches
from conceptlab.modeling.corpus_samples import has_whole_text
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

TEMPERATURES = [round(1.05**step, 3) for step in range(-5, 26)]  # 0.78 to 3.4


def score_tempered_members(
    scorer: Scorer, encoder: Encoder, validation: Sets, test: Sets
) -> pd.DataFrame:
    """Return each test member's `temperature` and `tempered_log_prob`.

    The temperature minimizes the NCP perplexity of its source's validation sets.
    """
    keeps_documents = has_whole_text(*test.values())
    batches = [
        (rows, scorer.score_with_temperatures(spans, TEMPERATURES, keeps_documents).cpu().numpy())
        for rows, spans in iter_member_batches(encoder, validation)
    ]
    members = concatenate_tables([rows for rows, _ in batches])
    scores = pd.DataFrame(np.concatenate([each for _, each in batches]), columns=TEMPERATURES)
    targets = scores.groupby([members.source, members.sentence, members.start]).mean()
    best = targets.groupby("source").mean().idxmax(axis=1)
    tables = []
    for members, spans in iter_member_batches(encoder, test):
        # Without a validation target there is nothing to tune on.
        temperature = members.source.map(best).astype(float).fillna(1.0)
        selected, column = np.unique(temperature, return_inverse=True)
        log_probs = scorer.score_with_temperatures(spans, selected.tolist(), keeps_documents)
        tempered = log_probs.cpu().numpy()[range(len(spans)), column].astype(float)
        tables.append(pd.DataFrame({"temperature": temperature, "tempered_log_prob": tempered}))
    return concatenate_tables(tables)
