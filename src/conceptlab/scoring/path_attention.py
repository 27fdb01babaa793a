"""Tree attention for documents: a causal kernel on each long path, and masks for the rest.

Most nodes of a document's tree lie on the document's own path, which needs no mask. The other
nodes, such as members, run in blocks that gather only their ancestors' keys.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conceptlab.devices.selection import to_device
from conceptlab.scoring.attention import (
    BlockAttentionMask,
    TreeChunk,
    Window,
    attend_blocks,
    register_attention,
)
from conceptlab.scoring.prefix_tree import Indices, PrefixTree

PATH_ATTENTION = "conceptlab_paths"
# Each path is a kernel call, which costs more on a GPU. Shorter paths share one batched call.
MIN_CPU_PATH_LENGTH, MIN_GPU_PATH_LENGTH = 64, 512
MIN_BLOCK_SIZE, BLOCKS_PER_PATH = 96, 16


class Call(NamedTuple):
    """The nodes of one attention call. Without `visible` [queries, keys], it is causal."""

    queries: Indices
    keys: Indices
    visible: Tensor | None = None


def find_long_paths(tree: PrefixTree, min_length: int) -> list[Indices]:
    """Return paths from a root, longest first. At least half of each is on no earlier path."""
    is_covered = np.zeros(len(tree.end), dtype=bool)
    leaves = np.flatnonzero(tree.end == np.arange(len(tree.end)) + 1)
    leaves = leaves[tree.depth[leaves] + 1 >= min_length]
    paths = []
    for leaf in leaves[np.argsort(-tree.depth[leaves], kind="stable")]:
        path = np.flatnonzero(tree.end[: leaf + 1] > leaf)
        if not is_covered[path[len(path) // 2]]:
            is_covered[path] = True
            paths.append(path)
    return paths


def _group_branch_nodes(tree: PrefixTree, paths: list[Indices]) -> list[Indices]:
    """Return the nodes outside `paths`, in blocks that branch from nearby nodes of one path."""
    path_index, anchor = np.full((2, len(tree.end)), -1)
    for index, path in enumerate(paths):
        path_index[path] = index
    # Ancestors come first, so each node is left with its deepest ancestor on a path.
    for node in np.flatnonzero(path_index >= 0):
        anchor[node : tree.end[node]] = node
    nodes = np.flatnonzero(path_index < 0)
    owners = np.where(anchor[nodes] < 0, -1, path_index[anchor[nodes]])
    size = max(MIN_BLOCK_SIZE, len(paths[0]) // BLOCKS_PER_PATH)
    blocks = []
    for owner in np.unique(owners):
        group = nodes[owners == owner]
        group = group[np.argsort(anchor[group], kind="stable")]
        blocks += np.array_split(group, -(-len(group) // size))
    return blocks


class PathAttentionMask:
    """The attention calls that cover `tree`. There are none if it has no long path."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._tree, self._device = tree, device
        self.max_length = int(tree.depth.max()) + 1
        min_length = MIN_CPU_PATH_LENGTH if device.type == "cpu" else MIN_GPU_PATH_LENGTH
        paths = find_long_paths(tree, min_length)
        self.calls = [Call(path, path) for path in paths]
        if not paths:
            return
        for block in _group_branch_nodes(tree, paths):
            earlier, queries = np.arange(block.max() + 1), block[:, None]
            visible = (earlier <= queries) & (queries < tree.end[earlier])
            keys = np.flatnonzero(visible.any(0))
            self.calls.append(Call(block, keys, to_device(visible.take(keys, 1), device)))
        queries = np.concatenate([call.queries for call in self.calls])
        self.queries = to_device(queries, device)
        self.keys = to_device(np.concatenate([call.keys for call in self.calls]), device)
        self.output_rows = to_device(np.unique(queries, return_index=True)[1], device)
        self._biases: dict[tuple[int, int, torch.dtype], Tensor] = {}

    @cached_property
    def blocks(self) -> BlockAttentionMask:
        nodes = np.arange(len(self._tree.token))
        return BlockAttentionMask(self._tree, TreeChunk(nodes, nodes, None), self._device)

    def get_bias(self, index: int, groups: int, dtype: torch.dtype) -> Tensor:
        """Return the additive mask [groups * queries, keys] of a call, shared between layers."""
        if (index, groups, dtype) not in self._biases:
            visible = self.calls[index].visible
            assert visible is not None
            bias = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
            self._biases[index, groups, dtype] = bias.repeat(groups, 1)
        return self._biases[index, groups, dtype]


def _attend_paths(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: tuple[PathAttentionMask, Window | None],
    **options: Any,
) -> tuple[Tensor, None]:
    """[1, heads, nodes, width] in, [1, nodes, heads, width] out."""
    mask, window = attention_mask
    is_plain = options.get("softcap") is None and options.get("s_aux") is None
    if not (mask.calls and is_plain) or (window and window.size < mask.max_length):
        return attend_blocks(module, query, key, value, (mask.blocks, window), **options)

    def gather_nodes(states: Tensor, nodes: Tensor, sizes: list[int]) -> list[Tensor]:
        parts = states.squeeze(0).transpose(0, 1).index_select(0, nodes).split(sizes)
        return [part.transpose(0, 1)[None] for part in parts]

    heads, key_heads = query.shape[1], key.shape[1]
    key_counts = [len(call.keys) for call in mask.calls]
    queries = gather_nodes(query, mask.queries, [len(call.queries) for call in mask.calls])
    keys, values = (gather_nodes(states, mask.keys, key_counts) for states in (key, value))
    settings = {"scale": options.get("scaling"), "dropout_p": options.get("dropout", 0.0)}
    outputs = []
    for index, (call, rows) in enumerate(zip(mask.calls, queries, strict=True)):
        if call.visible is None:
            output = functional.scaled_dot_product_attention(
                rows, keys[index], values[index], is_causal=True, enable_gqa=True, **settings
            )
        else:
            # Query heads that share a key head become rows of one matmul, so no key is repeated.
            rows = rows.reshape(1, key_heads, -1, rows.shape[-1])
            bias = mask.get_bias(index, heads // key_heads, query.dtype)
            output = functional.scaled_dot_product_attention(
                rows, keys[index], values[index], bias, **settings
            ).reshape(1, heads, len(call.queries), -1)
        outputs.append(output.squeeze(0).transpose(0, 1))
    return torch.cat(outputs).index_select(0, mask.output_rows)[None], None


register_attention(PATH_ATTENTION, _attend_paths)
