"""The GPU backend: bucketed shapes, compiled decoder layers and CUDA graphs.

All layers share one compiled function whose only dynamic dimensions are the node and key counts,
so a model has one graph for training and one for scoring. Inductor caches both on disk.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from conceptlab.devices.memory import MAX_GRAPHED_NODES
from conceptlab.devices.selection import estimate_token_budget, to_device
from conceptlab.modeling.lora import LoraLayout
from conceptlab.scoring.attention import KeyValueCache, TreeChunk, use_attention
from conceptlab.scoring.backend import ForwardOptions, TreeBackend
from conceptlab.scoring.cuda_graphs import GraphCache
from conceptlab.scoring.flex_attention import (
    SPARSE_ATTENTION,
    SparseMask,
    build_sparse_mask,
    needs_small_tiles,
)
from conceptlab.scoring.kernels import forward_lora, replace_forwards
from conceptlab.scoring.prefix_tree import Indices, PrefixTree

BUCKET_STEP = 64
MIN_BUCKET = 192  # Two attention blocks: Dynamo specializes a dimension of size 1.
CACHE_STEP = 4096
MAX_RECOMPILATIONS = 64  # Over all models, layer types and adapter ranks of one process.


def get_bucket_size(node_count: int) -> int:
    return max(MIN_BUCKET, _round_up(node_count, BUCKET_STEP))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def create_graph_cache(model: Any) -> GraphCache | None:
    if model.device.type != "cuda":
        return None
    budget = estimate_token_budget(model, is_compiled=True)
    return GraphCache(min(MAX_GRAPHED_NODES, get_bucket_size(budget)))


class _LoraLinear(Module):
    """A projection whose `factors` are set before each pass. Dynamo reads them as inputs."""

    def __init__(self, base: Module) -> None:
        super().__init__()
        self.base = base
        self.factors: tuple[Tensor, Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.factors is None:
            return self.base(inputs)
        return forward_lora(self.base, *self.factors, inputs)


def _run_layer(layer: Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _mark_dynamic(value: Any, node_count: int) -> None:
    """Mark the node and key dimensions of a layer's argument."""
    if isinstance(value, SparseMask):
        for tensor in (field for field in value if isinstance(field, Tensor)):
            is_table = tensor.dtype == torch.int32 and tensor.ndim > 1
            for dimension in range(2, tensor.ndim) if is_table else [0]:
                torch._dynamo.maybe_mark_dynamic(tensor, dimension)
    elif isinstance(value, tuple):
        for item in value:
            _mark_dynamic(item, node_count)
    elif isinstance(value, Tensor) and value.shape[:2] == (1, node_count):
        torch._dynamo.maybe_mark_dynamic(value, 1)


class CompiledBackend(TreeBackend):
    """Serves adapter stacks of one padded rank. Swapping adapters compiles and captures nothing."""

    name = "compiled"

    def __init__(self, model: Any, layout: LoraLayout, compiler: Any = "inductor") -> None:
        super().__init__(model, layout)
        torch._dynamo.config.recompile_limit = MAX_RECOMPILATIONS
        self._run_layer = torch.compile(_run_layer, fullgraph=True, dynamic=False, backend=compiler)
        # The compiled layers are copies that share the model's tensors and config.
        self._projections = [_LoraLinear(p.module) for p in layout.projections]
        memo: dict[int, Any] = {
            id(shared): shared for shared in (self.config, *model.parameters(), *model.buffers())
        }
        pairs = zip(layout.projections, self._projections, strict=True)
        memo |= {id(projection.module): wrapper.eval() for projection, wrapper in pairs}
        self._layer_copies = copy.deepcopy(self._layers, memo)
        self.graphs = create_graph_cache(model)
        heads = self.config.num_attention_heads
        width = getattr(self.config, "head_dim", None) or self.config.hidden_size // heads
        self._key_shape = (getattr(self.config, "num_key_value_heads", None) or heads, width)
        self._has_small_tiles = needs_small_tiles(self.device, width * model.dtype.itemsize)

    def compute_states(
        self, tree: PrefixTree, chunk: TreeChunk, rows: Indices, options: ForwardOptions
    ) -> Tensor:
        is_training = torch.is_grad_enabled()
        if options.needs_recomputation(len(chunk.nodes)):
            return super().compute_states(tree, chunk, rows, options)
        bucket = get_bucket_size(len(chunk.nodes))
        cached_count = len(chunk.key_nodes) - len(chunk.nodes)
        key_count = bucket if is_training else _round_up(cached_count + bucket, CACHE_STEP)
        # A padding node attends to itself only.
        padding = np.arange(len(chunk.nodes), bucket)
        queries, keys = np.zeros((2, bucket), np.int64), np.zeros((3, key_count), np.int32)
        queries[:, : len(chunk.nodes)] = tree.token[chunk.nodes], tree.depth[chunk.nodes]
        keys[:, : len(chunk.key_nodes)] = *chunk.get_key_ranges(tree), tree.depth[chunk.key_nodes]
        keys[:2, cached_count + padding] = padding, padding + 1
        indices = to_device(queries, self.device), to_device(keys, self.device)
        matrices = options.lora.matrices if options.lora else None
        weights = options.gather_extra_rows(indices[0][0]) if matrices is None else matrices
        run = partial(self._run_bucket, matrices is not None)
        if not is_training:
            cache = self._extend_cache(chunk.cache, key_count)
            slots = torch.arange(cached_count, cached_count + bucket, device=self.device)
            run = partial(run, cache=cache, cache_slots=slots)
        elif options.is_backward_next and self.graphs:
            run = partial(self.graphs.run_bucket, run, has_lora=matrices is not None)
        return run(*indices, weights)[to_device(rows, self.device)]

    def _run_bucket(
        self,
        has_lora: bool,
        queries: Tensor,
        keys: Tensor,
        weights: Tensor | None,
        cache: KeyValueCache | None = None,
        cache_slots: Tensor | None = None,
    ) -> Tensor:
        """The tensor-only forward pass. `weights` are LoRA matrices, or else extra embeddings."""
        tokens, depth, first, stop, key_depth = (row.clone() for row in (*queries, *keys))
        mask = build_sparse_mask(first, stop, len(tokens))._replace(
            cache_slots=cache_slots, has_small_tiles=self._has_small_tiles
        )

        def run_layer(index: int, hidden: Tensor, /, *args: Any, **kwargs: Any) -> Any:
            def prepare_argument(value: Any) -> Any:
                if cache and isinstance(value, SparseMask):
                    cached_keys, cached_values = cache[index]
                    value = value._replace(cached_keys=cached_keys, cached_values=cached_values)
                _mark_dynamic(value, len(tokens))
                return value

            # Otherwise the first layer would be a graph of its own.
            if torch.is_grad_enabled() and not hidden.requires_grad:
                hidden = hidden.detach().requires_grad_()
            kwargs = {name: prepare_argument(value) for name, value in kwargs.items()}
            return self._run_layer(
                self._layer_copies[index], *map(prepare_argument, (hidden, *args)), **kwargs
            )

        layers = {layer: partial(run_layer, index) for index, layer in enumerate(self._layers)}
        with (
            use_attention(
                self.config, SPARSE_ATTENTION, partial(mask.with_window, depth, key_depth)
            ),
            self._bind_factors(weights if has_lora else None),
            replace_forwards(layers),
        ):
            output = self._run_decoder(tokens, depth, None if has_lora else weights)
        return output.last_hidden_state[0]

    @contextmanager
    def _bind_factors(self, matrices: Tensor | None) -> Iterator[None]:
        assert self.layout
        pairs = [] if matrices is None else self.layout.pair_matrices(matrices)
        for projection, pair in zip(self._projections, pairs, strict=False):
            vars(projection)["factors"] = pair
        try:
            yield
        finally:  # a retained autograd graph would break the next CUDA graph capture
            for projection in self._projections:
                vars(projection)["factors"] = None

    def _extend_cache(self, cache: KeyValueCache | None, capacity: int) -> KeyValueCache:
        """Grow `cache` to `capacity` keys. Without one, all layers reuse a single buffer."""

        def allocate_buffer(old: Tensor | None = None) -> Tensor:
            shape = (capacity, *self._key_shape)
            buffer = torch.zeros(shape, dtype=self.model.dtype, device=self.device)
            if old is not None:
                buffer[: len(old)] = old[:capacity]
            return buffer

        indices = range(len(self._layers))
        if cache is None:
            return dict.fromkeys(indices, (allocate_buffer(), allocate_buffer()))
        for index in indices:
            keys, values = cache.get(index, (None, None))
            if keys is None or len(keys) != capacity:
                cache[index] = allocate_buffer(keys), allocate_buffer(values)
        return cache
