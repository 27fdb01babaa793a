"""`conceptlab.score`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer


def score(
    model: Any, tokenizer: Any, pairs: Sequence[tuple[str, str]], *, token_budget: int | None = None
) -> Tensor:
    """Return the summed log p(continuation | context) of each pair, with gradients."""
    return Scorer(model, token_budget).compute_log_probs(
        Encoder(tokenizer).encode_continuations(list(pairs))
    )
