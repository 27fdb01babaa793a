"""`conceptlab.score`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from conceptlab.modeling.tokenization import Context, Encoder
from conceptlab.scoring.scorer import Scorer


def score(
    model: Any,
    tokenizer: Any,
    pairs: Sequence[tuple[Context, str]],
    *,
    token_budget: int | None = None,
) -> Tensor:
    """Return the summed log p(continuation | context) of each pair, with gradients.

    A context is a string, or a list of messages under the tokenizer's chat template. The
    continuation then begins the assistant's reply, or continues it if that is the last message.
    """
    return Scorer(model, token_budget).compute_log_probs(
        Encoder(tokenizer).encode_continuations(list(pairs))
    )
