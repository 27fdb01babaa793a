"""The processes that share one model. With a single process, every operation is the identity."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed
from transformers.modeling_layers import GradientCheckpointingLayer

from conceptlab.devices.gpus import RENDEZVOUS_VARIABLE
from conceptlab.errors import InputError

# The first collective waits for the slowest rank to load and check its model.
COLLECTIVE_TIMEOUT = timedelta(hours=2)


class ProcessGroup:
    """Each rank runs its own packs. FSDP gathers a layer's weights from all ranks in every pass,
    so a rank without work runs placeholder passes until all ranks are done."""

    def __init__(self, device: torch.device | None = None) -> None:
        self.device = device
        self.rank = distributed.get_rank() if device else 0
        self.size = distributed.get_world_size() if device else 1
        self._is_idle, self._first_layer = False, None

    def shard_model(self, model: Any, decoder: Any) -> None:
        """Shard the decoder layers of `model`, which is on the CPU, and replicate the rest."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        assert self.device
        layers = [m for m in decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
        if not layers:
            raise InputError(f"model_type={model.config.model_type!r} has no layers to shard.")
        mesh = init_device_mesh(self.device.type, (self.size,))
        for layer in layers:
            fully_shard(layer, mesh=mesh, reshard_after_forward=True)
            layer.register_forward_pre_hook(self._announce_pass, prepend=True)
        model.to(self.device)

    def _announce_pass(self, layer: Any, inputs: Any) -> None:
        """Tell the idle ranks that a pass begins, when its first layer is entered."""
        self._first_layer = self._first_layer or layer
        if layer is self._first_layer and not self._is_idle:
            self.reduce_any(True)

    def run_idle_passes[Result](self, run_pass: Callable[[], Result]) -> list[Result]:
        """Call `run_pass` once for each pass that another rank starts, until all ranks are here."""
        results = []
        while self.reduce_any(False):
            with self._mark_idle():
                results.append(run_pass())
        return results

    @contextmanager
    def _mark_idle(self) -> Iterator[None]:
        self._is_idle = True
        try:
            yield
        finally:
            self._is_idle = False

    def reduce_any(self, flag: bool) -> bool:
        return flag if self.size == 1 else self.reduce_max(int(flag)) > 0

    def reduce_max(self, value: int) -> int:
        if self.size == 1:
            return value
        tensor = torch.tensor(value, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return int(tensor)

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather_objects[Item](self, item: Item) -> Sequence[Item]:
        items = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item)
        return items


SINGLE_PROCESS = ProcessGroup()


def join_process_group() -> ProcessGroup:
    """Return the group that the launcher started this process in, if any."""
    if RENDEZVOUS_VARIABLE not in os.environ:
        return SINGLE_PROCESS
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
    if not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            f"file://{os.environ[RENDEZVOUS_VARIABLE]}",
            COLLECTIVE_TIMEOUT,
            size,
            rank,
        )
    return ProcessGroup(device)
