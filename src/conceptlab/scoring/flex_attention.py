"""Block-sparse tree attention with static shapes, for compiled layers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from conceptlab.scoring.attention import Window, register_attention

SPARSE_ATTENTION = "conceptlab_sparse"
BLOCK_SIZE = 128
# Inductor takes an A100's tiles for every sm_8x GPU, but most have 99 kB of shared memory, not 163.
A100_SHARED_MEMORY_BYTES = 163 * 1024
MAX_DEFAULT_HEAD_BYTES = 256
SMALL_TILES = {
    **{f"fwd_BLOCK_{axis}": 32 for axis in ("M", "N")},
    **{f"bwd_BLOCK_{axis}": 32 for axis in ("M1", "N1", "M2", "N2")},
    "num_stages": 2,
    "num_warps": 4,
}


class SparseMask(NamedTuple):
    """Key k is visible to the queries `first[k] <= q < stop[k]`."""

    first: Tensor
    stop: Tensor
    kv_counts: Tensor
    kv_indices: Tensor
    q_counts: Tensor
    q_indices: Tensor
    key_depth: Tensor | None = None
    min_depth: Tensor | None = None
    """With a window, the depth of the first key that each query attends to."""
    cache_slots: Tensor | None = None
    cached_keys: Tensor | None = None
    """[capacity, heads, width]. The chunk's keys are written to `cache_slots`."""
    cached_values: Tensor | None = None
    has_small_tiles: bool = False

    def with_window(self, depth: Tensor, key_depth: Tensor, window: Window | None) -> SparseMask:
        if window is None:
            return self
        return self._replace(key_depth=key_depth, min_depth=window.get_min_depth(depth))


def needs_small_tiles(device: torch.device, head_bytes: int) -> bool:
    if device.type != "cuda" or head_bytes <= MAX_DEFAULT_HEAD_BYTES:
        return False
    shared_bytes: int = torch.cuda.get_device_properties(device).shared_memory_per_block_optin
    return shared_bytes < A100_SHARED_MEMORY_BYTES


def build_sparse_mask(first: Tensor, stop: Tensor, query_count: int) -> SparseMask:
    """Build the block tables on the device, without a host synchronization."""
    starts = torch.arange(0, query_count, BLOCK_SIZE, device=first.device)[:, None]
    visible = (first < starts + BLOCK_SIZE) & (starts < stop) & (first < stop)
    visible = functional.pad(visible, (0, -len(first) % BLOCK_SIZE))
    blocks = visible.view(len(starts), -1, BLOCK_SIZE).any(-1).int()
    tables = []
    for matrix in (blocks, blocks.T.contiguous()):
        indices = matrix.argsort(dim=-1, descending=True, stable=True)
        tables += [matrix.sum(-1)[None, None].int(), indices[None, None].int()]
    kv_counts, kv_indices, q_counts, q_indices = tables
    return SparseMask(first, stop, kv_counts, kv_indices, q_counts, q_indices)


def _attend_sparse(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: SparseMask,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if s_aux is not None:
        raise NotImplementedError("Attention sinks are not compiled.")
    mask = attention_mask
    first, stop, key_depth, min_depth = mask.first, mask.stop, mask.key_depth, mask.min_depth

    def update_cache(cache: Tensor | None, states: Tensor) -> Tensor:
        if cache is None:
            return states
        cache[mask.cache_slots] = states[0].transpose(0, 1)
        return cache.transpose(0, 1)[None]

    def is_visible(batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        visible = (first[k] <= q) & (q < stop[k])
        if key_depth is None or min_depth is None:
            return visible
        return visible & (min_depth[q] <= key_depth[k])

    def cap_score(score: Tensor, batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        return (score / softcap).tanh() * softcap  # type: ignore[operator]

    key, value = update_cache(mask.cached_keys, key), update_cache(mask.cached_values, value)
    block_mask = BlockMask(
        seq_lengths=(query.shape[2], key.shape[2]),
        kv_num_blocks=mask.kv_counts,
        kv_indices=mask.kv_indices,
        full_kv_num_blocks=None,
        full_kv_indices=None,
        q_num_blocks=mask.q_counts,
        q_indices=mask.q_indices,
        full_q_num_blocks=None,
        full_q_indices=None,
        BLOCK_SIZE=(BLOCK_SIZE, BLOCK_SIZE),
        mask_mod=is_visible,
    )
    options: Any = {"BACKEND": "TRITON"}  # the decoding kernel would be a second graph
    if mask.has_small_tiles:
        options.update(SMALL_TILES)
    output: Any = flex_attention(
        query,
        key,
        value,
        score_mod=cap_score if softcap else None,
        block_mask=block_mask,
        scale=scaling,
        enable_gqa=True,
        kernel_options=options,
    )
    return output.transpose(1, 2), None


register_attention(SPARSE_ATTENTION, _attend_sparse)
