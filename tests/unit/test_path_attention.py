"""Attention and packs for documents, against dense masks and node counts."""

import random

import numpy as np
import pytest
import torch
from transformers import AttentionInterface

from conceptlab.components.spans import Span
from conceptlab.scoring.packing import split_into_packs
from conceptlab.scoring.path_attention import PATH_ATTENTION, PathAttentionMask
from conceptlab.scoring.prefix_tree import build_tree


def create_document(generator, length, prefix=(), max_branch_length=4):
    """Return the span of a text, and those of branches from it."""
    tokens = (*prefix, *generator.choices(range(50), k=length))
    spans = [Span(tokens, 1)]
    for start in generator.choices(range(1, len(tokens)), k=length // 3):
        branch = generator.choices(range(50), k=generator.randint(1, max_branch_length))
        spans.append(Span((*tokens[:start], *branch), start))
    return spans


@pytest.mark.parametrize("seed", range(6))
def test_attention_equals_dense_mask(seed):
    generator = random.Random(seed)
    spans = create_document(generator, 70, max_branch_length=40)
    for length in (5, 30, 150):
        spans += create_document(generator, length, spans[0].tokens[: generator.choice([0, 1, 60])])
    tree, random_state = build_tree(spans), torch.Generator().manual_seed(seed)
    mask, nodes = PathAttentionMask(tree, torch.device("cpu")), np.arange(len(tree.token))
    assert {call.visible is None for call in mask.calls} == {True, False}
    inputs = [
        torch.randn(1, heads, len(nodes), 8, generator=random_state).requires_grad_()
        for heads in (4, 2, 2)
    ]
    actual = AttentionInterface()[PATH_ATTENTION](None, *inputs, (mask, None))[0].transpose(1, 2)
    visible = torch.from_numpy((nodes <= nodes[:, None]) & (nodes[:, None] < tree.end))
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)
    gradients = [torch.autograd.grad(each.square().sum(), inputs) for each in (actual, expected)]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("budget", [100, 600, 700])
def test_document_is_not_rerun_for_its_branches(budget):
    spans = create_document(random.Random(0), 600)
    packs = list(split_into_packs([[span] for span in spans], budget, keeps_documents=True))
    sizes = [len(build_tree([spans[index] for index in pack]).token) for pack in packs]
    assert sorted(index for pack in packs for index in pack) == [*range(len(spans))]
    assert max(sizes) <= 1200
    assert sum(sizes) < (1.3 if budget > 128 else 4) * len(build_tree(spans).token)
