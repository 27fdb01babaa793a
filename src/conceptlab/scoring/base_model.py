"""A loaded base model that serves any number of adapter stacks, one scorer each."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch.nn import Module

from conceptlab.modeling.loading import load_model
from conceptlab.modeling.lora import Adapter, AdapterStack, LoraLayout
from conceptlab.runtime.devices import estimate_token_budget
from conceptlab.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from conceptlab.scoring.backend import Backend, TreeBackend
from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.scorer import NodeCounts, Scorer
from conceptlab.scoring.self_check import check_compiled, find_mismatch, select_backend_type

RANK_STEP = 32  # Two default adapters, so that every stage of a study shares its compiled graphs.
log = logging.getLogger(__name__)


class BaseModel:
    """`compiler` is a `torch.compile` backend, or None to run uncompiled.

    With several ranks in `group`, `model` is on the CPU, and is sharded onto their devices.
    """

    def __init__(
        self, model: Any, compiler: Any = None, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        backend_type = select_backend_type(model)
        if group.size > 1:
            group.shard_model(model)
        self.model, self.layout, self.group = model, LoraLayout(model), group
        self.node_counts = NodeCounts()
        self.compile_seconds = 0.0
        self.backend_description = ""
        """The backend of the last scorer and, if compilation failed, the reason."""
        self._uncompiled = backend_type(model, self.layout)
        self._uncompiled.group = group
        self._compiler = compiler
        self._backends: dict[int, tuple[Backend, str]] = {}

    @classmethod
    def load(
        cls,
        directory: Path | str,
        quantization: str = "none",
        dtype_name: str | None = None,
        *,
        compile_on_gpu: bool = False,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        model = load_model(directory, quantization, dtype_name, on_cpu=group.size > 1)
        return cls(
            model, "inductor" if compile_on_gpu and model.device.type == "cuda" else None, group
        )

    def create_scorer(
        self,
        frozen: Sequence[Adapter] = (),
        trainable: Adapter | None = None,
        *,
        extra_inputs: Module | None = None,
        token_budget: int | None = None,
    ) -> Scorer:
        """Return a scorer for this model with adapters, or else with `extra_inputs`."""
        rank = sum(adapter.config.rank for adapter in (*frozen, trainable) if adapter)
        padded_rank = 0 if extra_inputs else max(1, -(-rank // RANK_STEP)) * RANK_STEP
        if padded_rank not in self._backends:
            start_time = time.monotonic()
            self._backends[padded_rank] = self._create_backend(padded_rank)
            self.compile_seconds += time.monotonic() - start_time
        backend, self.backend_description = self._backends[padded_rank]
        is_compiled = isinstance(backend, CompiledBackend)
        adapters = AdapterStack(
            self.layout, frozen, trainable, padded_rank if is_compiled else None
        )
        return Scorer(backend, token_budget, extra_inputs, adapters, self.node_counts)

    def _create_backend(self, rank: int) -> tuple[Backend, str]:
        uncompiled = self._uncompiled
        if not self._compiler or not isinstance(uncompiled, TreeBackend):
            return uncompiled, uncompiled.name
        mismatch: str | None = "the weights stay quantized, since they would fill the GPU"
        if not getattr(self.model, "is_quantized", False):
            backend = CompiledBackend(self.model, self.layout, self._compiler)
            budget = estimate_token_budget(self.model)
            mismatch = find_mismatch(check_compiled, backend, self.layout, rank, budget)
            if not mismatch:
                return backend, backend.name
            del backend
            torch.cuda.empty_cache()
        log.warning("Running uncompiled: %s", mismatch)
        return uncompiled, f"{uncompiled.name}, uncompiled: {mismatch}"
