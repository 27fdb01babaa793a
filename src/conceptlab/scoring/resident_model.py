"""A loaded base model that serves any number of adapter stacks, one scorer each."""

import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch.nn import Module

from conceptlab.devices.distributed import SINGLE_PROCESS, ProcessGroup
from conceptlab.modeling.external import apply_external_adapter
from conceptlab.modeling.loading import get_decoder, load_model
from conceptlab.modeling.lora import Adapter, AdapterStack, LoraLayout
from conceptlab.scoring.backend import Backend
from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.compile_cache import share_compiled_kernels
from conceptlab.scoring.scorer import NodeCounts, Scorer
from conceptlab.scoring.self_check import check_compiled, find_mismatch, select_backend_type

RANK_STEP = 32  # Two default adapters, so that every stage of a study shares its compiled graphs.
QUANTIZED_REASON = "the weights stay quantized, since they would fill the GPU"
log = logging.getLogger(__name__)


class ResidentModel:
    """`compiler` is a `torch.compile` backend, or None to run uncompiled.

    With several ranks in `group`, `model` is on the CPU, and is sharded onto their devices.
    `load_quantized` loads a dequantized `model` again, with its weights left in NF4.
    """

    def __init__(
        self,
        model: Any,
        compiler: Any = None,
        group: ProcessGroup = SINGLE_PROCESS,
        load_quantized: Callable[[], Any] | None = None,
    ) -> None:
        self.group, self._compiler, self._load_quantized = group, compiler, load_quantized
        self.node_counts = NodeCounts()
        self.compile_seconds = 0.0
        self.backend_descriptions: dict[str, None] = {}
        self._adopt_model(model, select_backend_type(model))

    def _adopt_model(self, model: Any, backend_type: type[Backend]) -> None:
        if self.group.size > 1:
            self.group.shard_model(model, get_decoder(model))
        self.model, self.layout = model, LoraLayout(model)
        self._uncompiled = backend_type(model, self.layout)
        self._uncompiled.group = self.group
        self._compiled: dict[int, Backend] = {}
        is_quantized = bool(getattr(model, "is_quantized", False))
        self.is_dequantized = bool(self._load_quantized) and not is_quantized
        self._uncompiled_reason = QUANTIZED_REASON if is_quantized and self._compiler else None

    @classmethod
    def load(
        cls,
        directory: Path | str,
        quantization: str = "none",
        dtype_name: str | None = None,
        *,
        compile_on_gpu: bool = False,
        group: ProcessGroup = SINGLE_PROCESS,
        external_adapter: Path | None = None,
    ) -> Self:
        """With `external_adapter`, the model has PEFT's layers, and runs uncompiled."""

        def load(keep_quantized: bool = False) -> Any:
            is_sharded = group.size > 1
            model = load_model(
                directory, quantization, dtype_name, is_sharded, keep_quantized=keep_quantized
            )
            if external_adapter:  # a sharded layer's parameters must have one dtype
                apply_external_adapter(model, external_adapter, upcast=not is_sharded)
            return model

        can_stay_quantized = (
            quantization != "none" and torch.cuda.is_available() and group.size == 1
        )
        load_quantized = partial(load, keep_quantized=True) if can_stay_quantized else None
        model = None
        with suppress(*[torch.OutOfMemoryError] * can_stay_quantized):
            model = load()
        if model is None:
            gc.collect()
            model = load(keep_quantized=True)
        can_compile = compile_on_gpu and model.device.type == "cuda" and not external_adapter
        compiler = "inductor" if can_compile else None
        return cls(model, compiler, group, load_quantized)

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
        backend = self._get_backend(padded_rank)
        is_compiled = isinstance(backend, CompiledBackend)
        adapters = AdapterStack(
            self.layout, frozen, trainable, padded_rank if is_compiled else None
        )
        scorer = Scorer(backend, token_budget, extra_inputs, adapters, self.node_counts, self)
        self.record_backend(scorer.describe_backend())
        return scorer

    def describe_backend(self, backend: Backend) -> str:
        reason = self._uncompiled_reason
        return f"{backend.name}, uncompiled: {reason}" if reason else backend.name

    def record_backend(self, description: str) -> None:
        self.backend_descriptions[description] = None

    @property
    def backend_description(self) -> str:
        """The backends since the last reset, with their fallbacks, the latest first."""
        return "; before that: ".join(reversed(self.backend_descriptions))

    @property
    def compile_error(self) -> str | None:
        return None if self._uncompiled_reason == QUANTIZED_REASON else self._uncompiled_reason

    def disable_compilation(self, reason: str) -> Backend:
        for backend in self._compiled.values():
            if backend.graphs:
                backend.graphs.release()
        self._compiled, self._uncompiled_reason = {}, reason
        log.warning("Running uncompiled: %s", reason)
        return self._uncompiled

    def reload_quantized(self) -> Backend:
        """Replace the dequantized weights. Scorers other than the caller's become unusable."""
        assert self._load_quantized
        self.disable_compilation(QUANTIZED_REASON)
        for parameter in self.model.parameters():
            parameter.data = parameter.new_empty(0)
        torch.cuda.empty_cache()
        self._adopt_model(self._load_quantized(), type(self._uncompiled))
        self.is_dequantized, self._uncompiled_reason = False, QUANTIZED_REASON
        return self._uncompiled

    def _get_backend(self, rank: int) -> Backend:
        if not self._compiler or self._uncompiled_reason or self._uncompiled.name != "tree":
            return self._uncompiled
        if rank not in self._compiled:
            start_time = time.monotonic()
            self._compiled[rank] = CompiledBackend(self.model, self.layout, self._compiler)
            with share_compiled_kernels(self.model, rank):
                mismatch = find_mismatch(check_compiled, self._compiled[rank], self.layout, rank)
            if mismatch:
                self.disable_compilation(mismatch)
            torch.cuda.empty_cache()
            self.compile_seconds += time.monotonic() - start_time
        return self._compiled.get(rank, self._uncompiled)
