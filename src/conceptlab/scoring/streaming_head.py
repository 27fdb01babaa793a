"""A frozen output layer on the CPU, with an online softmax over blocks of the vocabulary."""

from typing import Any

import torch
from torch import Tensor

from conceptlab.scoring.lm_head import LinearHead

# Many rows share each read of the weights, and a block of logits stays in the cache.
CHUNK_ROWS, BLOCK_WIDTH = 1024, 2048


def compute_normalizer(states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return logsumexp of `states @ weight.T` by row, and its gradient for `states`."""
    maximum = states.new_full((len(states), 1), -torch.inf)
    total, gradient = torch.zeros_like(maximum), torch.zeros_like(states)
    for block in weight.split(BLOCK_WIDTH):
        logits = states @ block.T
        previous, maximum = maximum, maximum.maximum(logits.amax(1, keepdim=True))
        decay, exponentials = (previous - maximum).exp(), logits.sub_(maximum).exp_()
        total = total * decay + exponentials.sum(1, keepdim=True)
        gradient.mul_(decay).addmm_(exponentials, block)
    return (maximum + total.log())[:, 0], gradient / total


class StreamingHead(LinearHead):
    """Any layer but a frozen fp32 one on the CPU, without a bias or a cap, runs as `LinearHead`."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        layer = self._layer
        self._is_streamed = (
            type(layer) is torch.nn.Linear
            and layer.weight.is_cpu
            and layer.weight.dtype == torch.float32
            and not (layer.weight.requires_grad or layer.bias is not None or self._cap)
        )

    def get_scored_chunk_size(self) -> int:
        return CHUNK_ROWS if self._can_stream() else self.chunk_size

    def _can_stream(self) -> bool:
        is_training = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        return self._is_streamed and is_training

    def _score_with_gradients(self, states: Tensor, row: Tensor, token: Tensor) -> Tensor:
        if not self._can_stream():
            return super()._score_with_gradients(states, row, token)
        states, weight = states.float() * self._scale, self._layer.weight
        value, gradient = compute_normalizer(states.detach(), weight)
        normalizer = value + ((states - states.detach()) * gradient).sum(-1)
        return (states[row] * weight[token]).sum(-1) - normalizer[row]
