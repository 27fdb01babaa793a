"""Whether a model's similarity of two words agrees with people's ratings."""

import pandas as pd
from scipy.stats import spearmanr
from torch.nn import functional

from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer


def compute_correlation(scorer: Scorer, encoder: Encoder, ratings: pd.DataFrame) -> float:
    """Return Spearman's rho of `ratings` with the cosines of the words' last hidden states.

    States are measured from their mean, since all of them share a large component.
    """
    words = pd.Index(sorted({*ratings.a, *ratings.b}))
    sequences = encoder.encode_texts([f" {word}" for word in words])
    states = scorer.compute_layer_states(sequences, last=1, final_norm=True)[-1].cpu()
    first, second = (
        (states - states.mean(0))[words.get_indexer(side)] for side in (ratings.a, ratings.b)
    )
    return float(spearmanr(functional.cosine_similarity(first, second), ratings.score).statistic)
