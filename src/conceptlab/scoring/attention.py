"""Attention restricted to ancestors, as a transformers attention function.

In depth-first order, a block of nodes attends only to itself and to its first node's ancestors.
Each block gathers just those keys, so the cost is linear in the nodes of a pack.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from conceptlab.devices.selection import to_device
from conceptlab.scoring.prefix_tree import Indices, PrefixTree

BLOCK_ATTENTION = "conceptlab_blocks"
DEFAULT_BLOCK_SIZE, MIN_BLOCK_SIZE = 64, 8
KeyValueCache = dict[int, tuple[Tensor, Tensor]]


class TreeChunk(NamedTuple):
    """Some of a tree's nodes, in order. `key_nodes` are the cached nodes, followed by these."""

    nodes: Indices
    key_nodes: Indices
    cache: KeyValueCache | None

    def get_key_ranges(self, tree: PrefixTree) -> Indices:
        """Return `first` and `stop`: key k is visible to the queries `first[k] <= q < stop[k]`."""
        return np.searchsorted(self.nodes, [self.key_nodes, tree.end[self.key_nodes]])


class Window(NamedTuple):
    """A sliding window or, with `is_chunked`, fixed chunks of positions."""

    size: int
    is_chunked: bool

    def get_min_depth(self, depth: Tensor) -> Tensor:
        """Return the depth of the first key that a query at `depth` attends to."""
        return depth - depth % self.size if self.is_chunked else depth - self.size + 1


MaskFactory = Callable[[Window | None], Any]
_mask_factory: ContextVar[MaskFactory] = ContextVar("mask_factory")


def _create_mask(
    mask_function: Callable[..., Tensor],
    local_size: int | None = None,
    use_vmap: bool = False,
    **_: Any,
) -> Any:
    """Receive the model's request for a causal mask, and keep the window that it specifies."""
    if use_vmap:
        raise NotImplementedError("The model adds a custom overlay to its attention mask.")
    if local_size is None:
        return _mask_factory.get()(None)
    crosses_boundary = mask_function(*map(torch.tensor, [0, 0, local_size, local_size - 1]))
    return _mask_factory.get()(Window(local_size, not crosses_boundary))


def register_attention(name: str, attend: Callable[..., tuple[Tensor, None]]) -> None:
    """Register `attend`, whose `attention_mask` is what the active mask factory returns."""
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, _create_mask)


@contextmanager
def use_attention(config: Any, name: str, factory: MaskFactory | None = None) -> Iterator[None]:
    """Make the model that owns `config` use the attention function `name` inside the block."""
    original = config._attn_implementation
    token = _mask_factory.set(factory) if factory else None
    config._attn_implementation = name
    try:
        yield
    finally:
        config._attn_implementation = original
        if token:
            _mask_factory.reset(token)


class BlockAttentionMask:
    """The keys that each block of a chunk's nodes gathers, and which of them each node sees."""

    def __init__(self, tree: PrefixTree, chunk: TreeChunk, device: torch.device) -> None:
        nodes, key_nodes, self._cache = chunk
        self._call_count = 0
        # Deep trees get larger blocks, which bounds the copies of their ancestors' keys. Nodes
        # that are scattered among cached ones share few keys, and get smaller blocks.
        density = len(nodes) / np.count_nonzero((nodes[0] <= key_nodes) & (key_nodes <= nodes[-1]))
        max_size = max(DEFAULT_BLOCK_SIZE, int(tree.depth[nodes].max()) // 4) * density
        self.count = math.ceil(len(nodes) / max(MIN_BLOCK_SIZE, max_size))
        self.size = math.ceil(len(nodes) / self.count)
        # The last block is padded with copies of the last node, whose outputs are dropped.
        slots = np.arange(self.count * self.size).reshape(self.count, self.size)
        queries = np.minimum(slots, len(nodes) - 1)
        first, stop = chunk.get_key_ranges(tree)
        overlaps = (first <= queries[:, -1:]) & (queries[:, :1] < stop) & (first < stop)
        keys = _list_true_columns(overlaps)
        self.keys = to_device(keys.clip(0).ravel(), device)

        def gather_by_key(values: Indices) -> Tensor:
            return to_device(np.where(keys < 0, 0, values[keys]), device)[:, None, :]

        query = to_device(queries, device)[:, :, None]
        self._visible = (gather_by_key(first) <= query) & (query < gather_by_key(stop))
        self._query_depth = to_device(tree.depth[nodes], device)[query]
        self._key_depth = gather_by_key(tree.depth[key_nodes])
        self._biases: dict[tuple[Window | None, int], Tensor] = {}

    def get_bias(self, window: Window | None, groups: int, dtype: torch.dtype) -> Tensor:
        """Return the additive mask [blocks, 1, groups * size, keys], shared between layers."""
        if (window, groups) not in self._biases:
            visible = self._visible
            if window:
                visible = visible & (window.get_min_depth(self._query_depth) <= self._key_depth)
            bias = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
            self._biases[window, groups] = bias.repeat(1, groups, 1)[:, None]
        return self._biases[window, groups]

    def update_cache(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Append to the cache entry of this attention call, and return all keys and values."""
        if self._cache is None:
            return key, value
        self._call_count += 1
        if cached := self._cache.get(self._call_count):
            key, value = torch.cat([cached[0], key], 2), torch.cat([cached[1], value], 2)
        self._cache[self._call_count] = key, value
        return key, value


def _list_true_columns(matrix: np.ndarray) -> Indices:
    """Return the true columns of each row of `matrix`, padded with -1."""
    counts = matrix.sum(1, keepdims=True)
    table = np.full((len(matrix), counts.max()), -1)
    table[np.arange(counts.max()) < counts] = matrix.nonzero()[1]
    return table


def attend_blocks(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: tuple[BlockAttentionMask, Window | None],
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, nodes, width] in, [1, nodes, heads, width] out. `s_aux` holds attention sinks."""
    blocks, window = attention_mask
    _batch, heads, nodes, width = query.shape
    key_heads, scale = key.shape[1], scaling or width**-0.5
    groups = heads // key_heads
    keys, values = (
        states[0].transpose(0, 1).index_select(0, blocks.keys).unflatten(0, (blocks.count, -1))
        for states in blocks.update_cache(key, value)
    )
    keys, values = keys.transpose(1, 2), values.transpose(1, 2)
    # Query heads that share a key head become rows of one matmul, so no key is repeated.
    padding = (0, 0, 0, 0, 0, blocks.count * blocks.size - nodes)
    rows = functional.pad(query[0].transpose(0, 1), padding)
    rows = rows.reshape(blocks.count, blocks.size, key_heads, groups, width)
    rows = rows.permute(0, 2, 3, 1, 4).flatten(2, 3)
    bias = blocks.get_bias(window, groups, query.dtype)
    if softcap is None and s_aux is None:
        output = functional.scaled_dot_product_attention(
            rows, keys, values, bias, dropout, scale=scale
        )
    else:
        logits = rows @ keys.mT * scale
        logits = ((logits / softcap).tanh() * softcap if softcap else logits) + bias
        if s_aux is not None:
            sinks = s_aux.view(key_heads, groups, 1).repeat_interleave(blocks.size, 1)
            logits = torch.cat([logits, sinks.expand(blocks.count, -1, -1, -1)], -1)
        weights = logits.softmax(-1, dtype=torch.float32)[..., : keys.shape[2]]
        output = functional.dropout(weights, dropout).to(value.dtype) @ values
    output = output.unflatten(2, (groups, blocks.size)).permute(0, 3, 1, 2, 4)
    return output.reshape(1, -1, heads, value.shape[-1])[:, :nodes], None


register_attention(BLOCK_ATTENTION, attend_blocks)
