"""Token sequences merged into a prefix tree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from conceptlab.components.spans import Span, Tokens, count_common_prefix

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class PrefixTree:
    """Nodes in depth-first order: j is i or an ancestor of i when `j <= i < end[j]`.

    A span's last token is only predicted, so it needs no node. The `edge_` arrays have one
    entry for each scored token, span after span.
    """

    token: Indices
    depth: Indices
    end: Indices
    edge_node: Indices
    edge_token: Indices
    edge_span: Indices


def build_tree(spans: Sequence[Span], length_boundary: float = math.inf) -> PrefixTree:
    """Merge `spans`. Paths longer than `length_boundary` share no node with the others."""
    paths = [span.tokens[:-1] for span in spans]
    lengths = [span.length for span in spans]
    offsets = np.cumsum([0, *lengths])
    token, depth, end = np.empty((3, sum(map(len, paths))), dtype=np.int64)
    edge_node, edge_token = np.empty((2, offsets[-1]), dtype=np.int64)
    branch = np.empty(max(map(len, paths)), dtype=np.int64)  # the open node at each depth
    size = 0
    previous: Tokens = ()
    keys = [(len(path) > length_boundary, path) for path in paths]
    for index in sorted(range(len(spans)), key=keys.__getitem__):
        (is_long, path), span = keys[index], spans[index]
        is_separate = is_long and len(previous) <= length_boundary
        shared = 0 if is_separate else count_common_prefix(previous, path)
        end[branch[shared : len(previous)]] = size
        new = np.arange(size, size + len(path) - shared)
        branch[shared : len(path)] = new
        token[new] = path[shared:]
        depth[new] = np.arange(shared, len(path))
        size += len(new)
        edges = slice(offsets[index], offsets[index + 1])
        edge_node[edges] = branch[span.start - 1 : len(path)]
        edge_token[edges] = span.tokens[span.start :]
        previous = path
    end[branch[: len(previous)]] = size
    edge_span = np.repeat(np.arange(len(spans)), lengths)
    return PrefixTree(token[:size], depth[:size], end[:size], edge_node, edge_token, edge_span)
