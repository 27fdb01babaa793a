"""The memory model against counted tensors, and the 8B study against a 24 GB card."""

from functools import partial

import numpy as np
import pytest
import torch

from conceptlab.components.spans import Span
from conceptlab.devices.memory import (
    MAX_DEQUANTIZED_MEMORY_FRACTION,
    MAX_GRAPHED_NODES,
    ModelShape,
)
from conceptlab.modeling.lora import LoraWeights
from conceptlab.scoring.backend import ForwardOptions, TreeBackend, select_all_nodes
from conceptlab.scoring.decoding import CACHE_BUDGET_FACTOR
from conceptlab.scoring.prefix_tree import build_tree
from helpers.activations import LLAMA_3_8B, RANK, count_saved_bytes, create_fake_model

SHAPE = ModelShape.from_config(LLAMA_3_8B)


def count_layer_bytes(spans, token_budget):
    """Return what one of the 8B model's layers saves, from the difference of two depths."""
    tree, counts = build_tree(spans), []
    for layer_count in (1, 2):
        with create_fake_model("llama", layer_count) as (model, layout):
            matrices = torch.zeros(sum(layout.widths), RANK, dtype=model.dtype, requires_grad=True)
            options = ForwardOptions(token_budget, LoraWeights(matrices, None))
            arguments = tree, select_all_nodes(tree), np.arange(1), options
            run = partial(TreeBackend(model, layout).compute_states, *arguments)
            counts.append(count_saved_bytes(run, [model, matrices]))
    return (counts[1] - counts[0]) / len(tree.token)


@pytest.mark.parametrize(("shared", "length"), [(0, 25), (0, 600), (200, 20)])
def test_node_bytes_bound_the_saved_activations(shared, length):
    spans = [Span((0,) * shared + (1 + row,) * length, 1) for row in range(1200 // length)]
    counted = SHAPE.layer_count * count_layer_bytes(spans, 10_000)
    assert 0.85 < counted / SHAPE.count_node_bytes(2, is_compiled=False) <= 1


def test_weight_bytes_equal_the_parameter_count():
    with create_fake_model("llama", 32) as (model, _):
        expected = 2 * model.num_parameters()
    assert SHAPE.count_weight_bytes(2, is_nf4=False) == pytest.approx(expected, rel=1e-4)
    assert ModelShape.from_billions(8) == SHAPE


@pytest.mark.parametrize("gigabytes", [24, 40, 48, 80])
def test_each_pass_of_the_8b_study_fits(gigabytes):
    memory = gigabytes * 1e9
    is_compiled = SHAPE.count_weight_bytes(2, False) < MAX_DEQUANTIZED_MEMORY_FRACTION * memory
    free = memory - SHAPE.count_weight_bytes(2, is_nf4=not is_compiled)
    budget = SHAPE.fit_token_budget(free, 2, is_compiled)
    graphed = min(budget, MAX_GRAPHED_NODES) * is_compiled
    assert budget >= 1024
    assert SHAPE.count_pack_bytes(budget + graphed, 2, is_compiled) < free
    # Classification holds the graphs' pool, and two copies of its cache while that grows.
    cache = 2 * SHAPE.count_cache_bytes(CACHE_BUDGET_FACTOR * budget, 2)
    layer = budget * SHAPE.count_node_bytes(2, False) / SHAPE.layer_count
    assert SHAPE.count_pack_bytes(graphed, 2, True) + cache + layer < free


def test_a_sequence_of_the_models_whole_context_fits_24_gb():
    length = 8192
    saved = SHAPE.layer_count * count_layer_bytes([Span((1,) * (length + 1), 1)], 1024)
    recomputed = 2 * SHAPE.count_node_bytes(2, False) / SHAPE.layer_count  # and its gradients
    fixed = SHAPE.count_weight_bytes(2, is_nf4=True) + SHAPE.count_overhead_bytes()
    assert saved >= SHAPE.layer_count * SHAPE.width * 2  # each layer's input
    assert fixed + length * (saved + recomputed) < 24e9
