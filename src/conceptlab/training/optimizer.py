"""AdamW over one flat tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import get_scheduler

from conceptlab.config.training import Optimization
from conceptlab.devices.distributed import ProcessGroup

# What fits a CPU's cache, and what the 32-bit indices of bitsandbytes reach.
MAX_CHUNK_PARAMETERS = {"cpu": 2**17, "cuda": 2**30}


def get_chunk_size(weights: Tensor) -> int:
    return MAX_CHUNK_PARAMETERS["cuda" if weights.is_cuda else "cpu"]


class FlatOptimizer:
    """Makes `parameters` views of one tensor, so that a step launches few kernels."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        config: Optimization,
        step_count: int,
        group: ProcessGroup,
    ) -> None:
        self._group = group
        self._parameters, self._max_grad_norm = parameters, config.max_grad_norm
        self.weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.gradient = torch.zeros_like(self.weights)
        sizes = [parameter.numel() for parameter in parameters]
        views = zip(parameters, self.weights.split(sizes), self.gradient.split(sizes), strict=True)
        for parameter, values, gradient in views:
            parameter.data, parameter.grad = values.view_as(parameter), gradient.view_as(parameter)
        size = get_chunk_size(self.weights)
        self._chunks = [torch.nn.Parameter(chunk) for chunk in self.weights.split(size)]
        for chunk, gradient in zip(self._chunks, self.gradient.split(size), strict=True):
            chunk.grad = gradient
        self._optimizer = _create_adamw(self._chunks, config)
        self._scheduler: Any = get_scheduler(
            config.schedule, self._optimizer, config.warmup_steps, step_count
        )

    def step(self) -> Tensor:
        """Clip the gradient, update the weights, and return the norm before clipping."""
        self._group.reduce_sum(self.gradient)
        norm = torch.nn.utils.clip_grad_norm_(self._chunks, self._max_grad_norm)
        self._optimizer.step()
        self._scheduler.step()
        return norm

    def zero_gradient(self) -> None:
        self.gradient.zero_()

    def copy_weights(self) -> Tensor:
        return self.weights.clone()

    def load_weights(self, weights: Tensor) -> None:
        self.weights.copy_(weights)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "optimizer": self._optimizer.state_dict(),
            "schedule": self._scheduler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._scheduler.load_state_dict(state["schedule"])

    def release_parameters(self) -> None:
        """Give each parameter its own storage again."""
        for parameter in self._parameters:
            parameter.data, parameter.grad = parameter.data.clone(), None


def _create_adamw(parameters: Sequence[Tensor], config: Optimization) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
    if config.optimizer == "adamw":
        return torch.optim.AdamW(parameters, fused=True, **options)

    from bitsandbytes.optim import AdamW8bit  # slow to import, and only some jobs need it

    class AsynchronousAdamW8bit(AdamW8bit):
        """The parent's `step` synchronizes with the GPU after each parameter."""

        @torch.no_grad()
        def step(self) -> None:
            (group,) = self.param_groups
            for index, parameter in enumerate(group["params"]):
                if not self.state[parameter]:
                    self.init_state(group, parameter, 0, index)
                self.update_step(group, parameter, 0, index)

    return AsynchronousAdamW8bit(parameters, **options)
