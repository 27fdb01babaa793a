"""Losses on whole next-token distributions, without retaining a nodes-by-vocabulary matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from conceptlab.components.terms import DistributionTerm, Predictions
from conceptlab.devices.selection import to_device
from conceptlab.scoring.lm_head import LogitsHead
from conceptlab.scoring.prefix_tree import Indices

# A term's function holds several matrices of a chunk's size, with their gradients.
CHUNK_DIVISOR = 4


class HeadInputs(NamedTuple):
    """`head` predicts the i-th scored token from `states[rows[i]]`."""

    head: LogitsHead
    states: Tensor
    rows: Indices

    def compute_log_probs(self, start: int, count: int) -> Tensor:
        rows = to_device(self.rows[start : start + count], self.states.device)
        return self.head.compute_logits(self.states[rows]).log_softmax(-1)


def compute_distribution_loss(
    terms: Sequence[DistributionTerm], inputs: HeadInputs, base: HeadInputs | None
) -> Tensor:
    """`inputs` has the positions of `terms` in order, and `base` of those with `uses_base`."""

    def compute_chunk_loss(
        states: Tensor, term: DistributionTerm, tokens: Tensor, start: int, base_start: int
    ) -> Tensor:
        base_log_probs = None
        if base and term.uses_base:
            with torch.no_grad():
                base_log_probs = base.compute_log_probs(base_start, len(tokens))
        log_probs = inputs._replace(states=states).compute_log_probs(start, len(tokens))
        return term.weight * term.loss(Predictions(log_probs, tokens, base_log_probs)).sum()

    size = max(1, inputs.head.chunk_size // CHUNK_DIVISOR)
    # Every rank's backward pass must reach the layers, even if each `loss` is a constant.
    loss = inputs.states[:0].float().sum()
    start = base_start = 0
    # An early stop is an exception, which would be raised inside the term's function.
    with set_checkpoint_early_stop(False):
        for term in terms:
            scored = np.array(term.span.tokens[term.span.start :])
            for tokens in to_device(scored, inputs.states.device).split(size):
                arguments = inputs.states, term, tokens, start, base_start
                loss = loss + checkpoint(compute_chunk_loss, *arguments, use_reentrant=False)
                start += len(tokens)
                base_start += len(tokens) if term.uses_base else 0
    return loss
