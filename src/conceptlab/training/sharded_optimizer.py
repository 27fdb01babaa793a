"""AdamW over a model whose layers FSDP has sharded."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.tensor import DTensor
from transformers import get_scheduler

from conceptlab.config.training import Optimization
from conceptlab.devices.distributed import ProcessGroup
from conceptlab.errors import InputError
from conceptlab.training.optimizer import get_chunk_size

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _to_local(tensor: Any) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class ShardedOptimizer:
    """Each rank updates its own shards.

    The state is gathered on rank 0 in `FlatOptimizer`'s format, so a checkpoint resumes with any
    number of ranks.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        config: Optimization,
        step_count: int,
        group: ProcessGroup,
    ) -> None:
        if config.optimizer != "adamw":
            raise InputError("Full weights on several GPUs need `post_training.optimizer: adamw`.")
        self._parameters, self._group, self._max_grad_norm = parameters, group, config.max_grad_norm
        self._shards = [torch.nn.Parameter(_to_local(p.detach())) for p in parameters]
        self._optimizer = torch.optim.AdamW(
            self._shards, config.learning_rate, weight_decay=config.weight_decay, fused=True
        )
        self._scheduler: Any = get_scheduler(
            config.schedule, self._optimizer, config.warmup_steps, step_count
        )

    def zero_gradient(self) -> None:
        for parameter in (*self._parameters, *self._shards):
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> Tensor:
        group, squared_norm = self._group, self._shards[0].new_zeros(())
        for parameter, shard in zip(self._parameters, self._shards, strict=True):
            gradient = (
                torch.zeros_like(shard) if parameter.grad is None else _to_local(parameter.grad)
            )
            if isinstance(parameter, DTensor):  # FSDP averages over the ranks
                shard.grad = gradient.mul_(group.size)
                squared_norm += gradient.square().sum()
            else:
                shard.grad = group.reduce_sum(gradient)
                squared_norm += gradient.square().sum() / group.size
        norm = group.reduce_sum(squared_norm).sqrt()
        torch.nn.utils.clip_grads_with_norm_(self._shards, self._max_grad_norm, norm)
        self._optimizer.step()
        self._scheduler.step()
        return norm

    def copy_weights(self) -> Tensor:
        return self._gather_flat(self._shards)

    def load_weights(self, weights: Tensor) -> None:
        self._scatter_flat(weights, self._shards)

    def state_dict(self) -> dict[str, Any]:
        states, size = (
            [self._optimizer.state[s] for s in self._shards],
            get_chunk_size(self._shards[0]),
        )
        moments = [
            self._gather_flat([state[name] for state in states]).split(size) for name in _MOMENTS
        ]
        chunks = [
            {"step": states[0]["step"].clone(), **dict(zip(_MOMENTS, pair, strict=True))}
            for pair in zip(*moments, strict=True)
        ]
        (options,) = self._optimizer.state_dict()["param_groups"]
        return {
            "weights": self.copy_weights(),
            "optimizer": {
                "state": dict(enumerate(chunks)),
                "param_groups": [options | {"params": list(range(len(chunks)))}],
            },
            "schedule": self._scheduler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        chunks, (options,) = state["optimizer"]["state"], state["optimizer"]["param_groups"]
        states = [{"step": chunks[0]["step"].clone()} for _ in self._shards]
        for name in _MOMENTS:
            moments = [torch.empty_like(shard) for shard in self._shards]
            parts = [chunk[name] for chunk in chunks.values()]
            self._scatter_flat(
                torch.cat(parts) if self._group.rank == 0 else torch.empty(0), moments
            )
            for each, moment in zip(states, moments, strict=True):
                each[name] = moment
        groups = [options | {"params": list(range(len(states)))}]
        self._optimizer.load_state_dict({"state": dict(enumerate(states)), "param_groups": groups})
        self._scheduler.load_state_dict(state["schedule"])

    def release_parameters(self) -> None:
        self.zero_gradient()

    @torch.no_grad()
    def _gather_flat(self, shards: Sequence[Tensor]) -> Tensor:
        """Return the full tensors behind `shards`, flat on the CPU. Other ranks get none."""
        parts = [torch.empty(0)]
        for like, shard in zip(self._parameters, shards, strict=True):
            if isinstance(like, DTensor):
                shard = DTensor.from_local(
                    shard, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
                ).full_tensor()
            if self._group.rank == 0:
                parts.append(shard.flatten().cpu())
        return torch.cat(parts)

    @torch.no_grad()
    def _scatter_flat(self, flat: Tensor, shards: Sequence[Tensor]) -> None:
        """The inverse of `_gather_flat`. Only rank 0 reads `flat`."""
        offset, group = 0, self._group
        for like, shard in zip(self._parameters, shards, strict=True):
            full_tensor = shard.new_empty(like.shape)
            if group.rank == 0:
                full_tensor.copy_(flat[offset : offset + like.numel()].view(like.shape))
            distributed.broadcast(full_tensor, 0)
            first_row = (
                group.rank * -(-len(full_tensor) // group.size) if isinstance(like, DTensor) else 0
            )
            shard.copy_(full_tensor[first_row : first_row + len(shard)])
            offset += like.numel()
