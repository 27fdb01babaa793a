"""The compiled backend on a CPU, with FlexAttention and CUDA graphs emulated."""

import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

from conceptlab.scoring import compilation, flex_attention
from conceptlab.scoring.cuda_graphs import GraphCache
from conceptlab.scoring.resident_model import ResidentModel
from helpers.model_fixtures import ARCHITECTURE_OPTIONS, create_tiny_model


@torch.library.custom_op("tests::apply_block_table", mutates_args=())
def apply_block_table(
    visible: torch.Tensor, counts: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor:
    """Hide the blocks that a table does not list. As an operator, it is opaque to the tracer."""
    is_listed = indices[0, 0].argsort(-1) < counts[0, 0, :, None]
    rows, columns = (torch.arange(size) // 128 for size in visible.shape)
    return (visible & is_listed[rows][:, columns]).contiguous()


apply_block_table.register_fake(lambda visible, counts, indices: visible.new_empty(visible.shape))


def attend_densely(query, key, value, score_mod, block_mask, scale, **_):
    """Emulate FlexAttention, which has no backward pass on a CPU, including its block tables."""
    q, k = torch.arange(query.shape[2])[:, None], torch.arange(key.shape[2])[None]
    visible = block_mask.mask_mod(0, 0, q, k)
    visible = apply_block_table(visible, block_mask.kv_num_blocks, block_mask.kv_indices)
    visible = apply_block_table(visible.T, block_mask.q_num_blocks, block_mask.q_indices).T
    groups = query.shape[1] // key.shape[1]
    scores = query.float() @ key.float().repeat_interleave(groups, 1).mT * scale
    scores = score_mod(scores, 0, 0, q, k) if score_mod else scores
    weights = functional.softmax(scores.masked_fill(~visible, -torch.inf), -1)
    return weights.to(value.dtype) @ value.repeat_interleave(groups, 1)


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setattr(flex_attention, "flex_attention", attend_densely)
    monkeypatch.setattr(compilation, "create_graph_cache", lambda _: GraphCache(448, CpuRecorder))
    torch._dynamo.reset()
    return CompileCounterWithBackend("aot_eager")


class CpuRecorder:
    """Like a CUDA graph, a replay reads and writes only the buffers that were recorded."""

    pool_bytes = 1

    def record_passes(self, *passes):
        for function in passes:
            function()
        return passes


def create_base(model_type, compiler, dtype=torch.float32, **options):
    model = create_tiny_model(model_type, **ARCHITECTURE_OPTIONS.get(model_type, {}) | options)
    stored = copy.deepcopy(model.requires_grad_(False).to(dtype))
    return ResidentModel(model, compiler, load_quantized=lambda: stored)
