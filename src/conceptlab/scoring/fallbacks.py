"""Slower ways to run a pass, after an out-of-memory error or a failure of the compiled backend."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch

from conceptlab.devices.selection import estimate_token_budget
from conceptlab.errors import InputError
from conceptlab.modeling.lora import AdapterStack
from conceptlab.scoring.backend import Backend
from conceptlab.scoring.self_check import summarize_error

MIN_TOKEN_BUDGET = 32
log = logging.getLogger(__name__)


class BackendSource(Protocol):
    """The owner of a scorer's model, which can replace its backend with a slower one."""

    is_dequantized: bool

    def describe_backend(self, backend: Backend) -> str: ...

    def record_backend(self, description: str) -> None: ...

    def disable_compilation(self, reason: str) -> Backend: ...

    def reload_quantized(self) -> Backend: ...


class FallbackRunner:
    """The backend and token budget of a scorer, which its fallbacks replace."""

    def __init__(
        self,
        backend: Backend,
        token_budget: int | None,
        adapters: AdapterStack | None,
        source: BackendSource | None,
    ) -> None:
        self.backend, self.group = backend, backend.group
        self._requested_budget, self._adapters, self._source = token_budget, adapters, source
        self._initial_budget = self.token_budget = self._select_budget()
        self.recomputes_activations = False

    def run_with_fallback[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`, and again after each error for which a slower way is left.

        Several ranks cannot retry, since the others are inside a collective.
        """
        while True:
            try:
                return function()
            except Exception as error:
                fallback = self._select_fallback(error) if self.group.size == 1 else None
                if not fallback:
                    raise
                cause = summarize_error(error)
            fallback()  # outside the handler, whose traceback holds the failed pass's tensors
            gc.collect()
            torch.cuda.empty_cache()
            description = self.describe_backend()
            log.warning("Continuing with backend=%s after %s", description, cause)
            if self._source:
                self._source.record_backend(description)

    def describe_backend(self) -> str:
        """Return the backend's name, followed by each fallback that is in effect."""
        graphs, is_lowered = self.backend.graphs, self.token_budget < self._initial_budget
        fallbacks = {
            "no CUDA graphs": bool(graphs and not graphs.max_nodes),
            f"token_budget={self.token_budget}": is_lowered,
            "recomputed activations": self.recomputes_activations,
        }
        name = self._source.describe_backend(self.backend) if self._source else self.backend.name
        return "; ".join([name, *(text for text, is_active in fallbacks.items() if is_active)])

    def _select_fallback(self, error: Exception) -> Callable[[], None] | None:
        source, graphs = self._source, self.backend.graphs
        if not isinstance(error, torch.OutOfMemoryError):
            is_result = isinstance(error, (InputError, FloatingPointError))
            if source and self.backend.name == "compiled" and not is_result:
                disable = partial(source.disable_compilation, summarize_error(error))
                return partial(self._replace_backend, disable)
        elif graphs and graphs.has_pool:
            return graphs.release
        elif self.token_budget > MIN_TOKEN_BUDGET:
            budget = max(MIN_TOKEN_BUDGET, self.token_budget // 2)
            return partial(setattr, self, "token_budget", budget)
        elif not self.recomputes_activations:
            return partial(setattr, self, "recomputes_activations", True)
        elif source and source.is_dequantized:
            return partial(self._replace_backend, source.reload_quantized)
        return None

    def _replace_backend(self, create_backend: Callable[[], Backend]) -> None:
        self.backend = create_backend()
        if self._adapters and self.backend.layout:
            self._adapters.layout = self.backend.layout
        self._initial_budget = self.token_budget = self._select_budget()
        self.recomputes_activations = False

    def _select_budget(self) -> int:
        """All ranks must split the spans into the same packs."""
        budget = self._requested_budget or estimate_token_budget(
            self.backend.model, self.backend.name == "compiled"
        )
        return -self.group.reduce_max(-budget)
