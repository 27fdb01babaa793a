"""Log-probabilities of selected tokens, without retaining a nodes-by-vocabulary matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from conceptlab.devices.memory import MAX_GPU_CHUNK_LOGITS
from conceptlab.scoring.kernels import build_fused_forwards

MAX_CHUNK_LOGITS = {"cpu": 2**23, "cuda": MAX_GPU_CHUNK_LOGITS}


class LogitsHead:
    """The head of a backend whose states are already logits."""

    def __init__(self, model: Any) -> None:
        self._config = model.config.get_text_config()
        max_logits = MAX_CHUNK_LOGITS.get(model.device.type, MAX_CHUNK_LOGITS["cpu"])
        self.chunk_size: int = max(1, max_logits // self._config.vocab_size)

    def get_scored_chunk_size(self) -> int:
        """Return the rows of one call of `score_tokens`."""
        return self.chunk_size

    def compute_logits(self, states: Tensor) -> Tensor:
        return states.float()

    def score_tokens(self, states: Tensor, row: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(token[i] | states[row[i]]) and, without gradients, the argmax tokens."""
        if torch.is_grad_enabled():
            return self._score_with_gradients(states, row, token), token.new_empty(0)
        logits = self.compute_logits(states)
        return logits.log_softmax(-1)[row, token], logits.argmax(-1)[row]

    def score_with_temperatures(
        self, temperatures: Sequence[float], states: Tensor, row: Tensor, token: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like `score_tokens`, with one column per temperature and no argmax tokens."""
        logits = self.compute_logits(states)
        columns = [(logits / each).log_softmax(-1)[row, token] for each in temperatures]
        return torch.stack(columns, dim=1), token.new_empty(0)

    def _score_with_gradients(self, states: Tensor, row: Tensor, token: Tensor) -> Tensor:
        return checkpoint(
            lambda inputs: self.compute_logits(inputs).log_softmax(-1)[row, token],
            states,
            use_reentrant=False,
        )


class LinearHead(LogitsHead):
    """The model's output layer, followed by the logit scale or soft cap of its config."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._layer = model.get_output_embeddings()
        self._project = build_fused_forwards(self._layer).get(self._layer, self._layer)
        if hasattr(self._layer, "unshard"):
            # FSDP2's hooks would run collectives for each chunk, and ranks differ in their chunks.
            self._project = self._layer.forward
        self._cap = getattr(self._config, "final_logit_softcapping", None)
        self._scale = getattr(self._config, "logit_scale", None) or 1
        self._scale /= getattr(self._config, "logits_scaling", None) or 1

    def compute_logits(self, states: Tensor) -> Tensor:
        return self._transform_logits(self._project(states).float())

    def _transform_logits(self, logits: Tensor) -> Tensor:
        logits = logits if self._scale == 1 else logits * self._scale
        return (logits / self._cap).tanh() * self._cap if self._cap else logits

    def _score_with_gradients(self, states: Tensor, row: Tensor, token: Tensor) -> Tensor:
        """With a frozen layer, differentiate the normalizer now, so that no logits are saved."""
        layer = self._layer
        if type(layer) is not torch.nn.Linear or any(w.requires_grad for w in layer.parameters()):
            return super()._score_with_gradients(states, row, token)
        detached = states.detach().requires_grad_()
        logits = self.compute_logits(detached)
        with torch.no_grad():
            log_probs = logits.log_softmax(-1)
            value = log_probs[row, token]
        (gradient,) = torch.autograd.grad(logits, detached, log_probs.exp_())
        raw = (states[row].float() * layer.weight[token]).sum(-1)
        if layer.bias is not None:
            raw = raw + layer.bias[token]
        tangent = self._transform_logits(raw) - (states.float() * gradient).sum(-1)[row]
        return value + (tangent - tangent.detach())
