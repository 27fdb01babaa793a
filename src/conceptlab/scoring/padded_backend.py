"""Padded rows through the model's own forward pass, for layers that no mask controls."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlab.devices.selection import to_device
from conceptlab.modeling.lora import LoraLayout
from conceptlab.scoring.attention import TreeChunk
from conceptlab.scoring.backend import Backend, ForwardOptions
from conceptlab.scoring.kernels import replace_forwards
from conceptlab.scoring.lm_head import LogitsHead
from conceptlab.scoring.prefix_tree import Indices, PrefixTree

Positions = tuple[Tensor, Tensor]
"""Row and column indices into a padded batch."""


def get_length_boundary(config: Any) -> float:
    """Return the sequence length above which LongRoPE switches to its long factors."""
    rope = getattr(config, "rope_parameters", None) or {}
    for entry in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if entry.get("rope_type") == "longrope":
            return int(entry["original_max_position_embeddings"])
    return np.inf


class PaddedBackend(Backend):
    """Runs one row for each leaf. Padding is on the right, where a causal model ignores it."""

    name = "padded"
    shares_prefixes = False

    def __init__(self, model: Any, layout: LoraLayout | None = None) -> None:
        super().__init__(model, layout)
        self.head = LogitsHead(model)
        # A span's last token counts for its length, but has no node.
        self.length_boundary = get_length_boundary(self.config) - 1

    def compute_states(
        self, tree: PrefixTree, chunk: TreeChunk, rows: Indices, options: ForwardOptions
    ) -> Tensor:
        if not len(rows):
            return torch.empty(0, device=self.device)
        return self._run_batches(tree, chunk.nodes[rows], options, self._compute_logits)

    def compute_layer_states(
        self, tree: PrefixTree, options: ForwardOptions, final_norm: bool
    ) -> Tensor:
        def compute_outputs(input_ids: Tensor, positions: Positions) -> Tensor:
            flags = {"output_hidden_states": True, "tie_last_hidden_states": final_norm}
            states = self.model.base_model(input_ids=input_ids, use_cache=False, **flags)
            layers = states.hidden_states[-self.config.num_hidden_layers :]
            return torch.stack([layer[positions] for layer in layers], dim=1)

        nodes = np.arange(len(tree.token))
        return self._run_batches(tree, nodes, options, compute_outputs).transpose(0, 1)

    def _compute_logits(self, input_ids: Tensor, positions: Positions) -> Tensor:
        """Run the output layer at `positions` only, followed by the model's own transforms."""
        selections = []

        def select_positions(module: Any, inputs: tuple[Tensor]) -> Tensor | None:
            if inputs[0].shape[:-1] != input_ids.shape:
                return None
            selections.append(positions)
            return inputs[0][positions][None]

        with ExitStack() as stack:
            if (layer := self.model.get_output_embeddings()) is not None:
                stack.enter_context(layer.register_forward_pre_hook(select_positions))
            logits = self.model(input_ids=input_ids, use_cache=False).logits
        return logits[0] if selections else logits[positions]

    def _run_batches(
        self,
        tree: PrefixTree,
        nodes: Indices,
        options: ForwardOptions,
        compute_outputs: Callable[[Tensor, Positions], Tensor],
    ) -> Tensor:
        """Return `compute`'s result at each of the ascending `nodes`."""
        leaves = nodes[np.append(nodes[1:], len(tree.end)) >= tree.end[nodes]]
        leaf_of_node = np.searchsorted(leaves, nodes)
        apply_weights = partial(self.apply_weights, options.lora)
        results, order = [], []
        for batch, length in self._split_into_batches(tree, leaves, options.token_budget):
            padded = np.zeros((len(batch), length), dtype=np.int64)
            for row, leaf in zip(padded, leaves[batch], strict=True):
                row[: tree.depth[leaf] + 1] = tree.token[: leaf + 1][tree.end[: leaf + 1] > leaf]
            order.append(np.flatnonzero(np.isin(leaf_of_node, batch)))
            rows = to_device(np.searchsorted(batch, leaf_of_node[order[-1]]), self.device)
            columns = to_device(tree.depth[nodes[order[-1]]], self.device)
            tokens = to_device(padded, self.device)
            recomputes = options.needs_recomputation(length)
            layers = self._build_checkpointed_forwards(apply_weights) if recomputes else {}
            with (
                apply_weights(),
                replace_forwards(layers),
                self._inject_embeddings(tokens, options.gather_extra_rows(tokens)) as input_ids,
            ):
                results.append(compute_outputs(input_ids, (rows, columns)))
        return torch.cat(results)[to_device(np.argsort(np.concatenate(order)), self.device)]

    def _split_into_batches(
        self, tree: PrefixTree, leaves: Indices, budget: int
    ) -> Iterator[tuple[Indices, int]]:
        """Yield ascending indices into `leaves`, and their padded length, longest rows first."""
        roots = np.flatnonzero(tree.depth == 0)
        max_depth = np.maximum.reduceat(tree.depth, roots)
        is_long = max_depth[np.searchsorted(roots, leaves, "right") - 1] >= self.length_boundary
        lengths = tree.depth[leaves] + 1
        # A prefix of a long sequence needs the long positional encoding too.
        lengths = np.where(is_long, np.maximum(lengths, self.length_boundary + 2), lengths)
        for group in (np.flatnonzero(is_long), np.flatnonzero(~is_long)):
            remaining = group[np.argsort(-lengths[group], kind="stable")]
            while len(remaining):
                length = int(lengths[remaining[0]])
                batch, remaining = np.split(remaining, [max(1, budget // length)])
                yield np.sort(batch), length
