"""The interface between the scorer and a model, and its default: one row for a whole tree."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from conceptlab.devices.distributed import SINGLE_PROCESS
from conceptlab.devices.selection import to_device
from conceptlab.modeling.loading import get_decoder
from conceptlab.modeling.lora import LoraLayout, LoraWeights
from conceptlab.scoring.attention import (
    BLOCK_ATTENTION,
    BlockAttentionMask,
    TreeChunk,
    use_attention,
)
from conceptlab.scoring.cuda_graphs import GraphCache
from conceptlab.scoring.kernels import (
    Forward,
    build_fused_forwards,
    build_lora_forwards,
    has_hooks,
    replace_forwards,
)
from conceptlab.scoring.lm_head import LinearHead, LogitsHead
from conceptlab.scoring.prefix_tree import Indices, PrefixTree


class ForwardOptions(NamedTuple):
    """What a forward pass needs besides its tokens."""

    token_budget: int
    lora: LoraWeights | None = None
    extra_embeddings: Tensor | None = None
    """Row i is the embedding of the input-only token -1 - i."""
    is_backward_next: bool = False
    """The backward pass runs before any other forward pass."""
    recomputes_activations: bool = False

    def needs_recomputation(self, node_count: int) -> bool:
        """A sequence cannot be split, so one that exceeds the budget recomputes its activations."""
        is_requested = self.recomputes_activations or node_count > self.token_budget
        return is_requested and torch.is_grad_enabled()

    def gather_extra_rows(self, tokens: Tensor) -> Tensor | None:
        if self.extra_embeddings is None:
            return None
        return self.extra_embeddings[(-1 - tokens).clamp(min=0)]


def select_all_nodes(tree: PrefixTree) -> TreeChunk:
    nodes = np.arange(len(tree.token))
    return TreeChunk(nodes, nodes, None)


class Backend(ABC):
    """Runs the nodes of a prefix tree through `model`, which it leaves unmodified."""

    name: str
    head: LogitsHead
    group = SINGLE_PROCESS
    shares_prefixes = True
    graphs: GraphCache | None = None
    length_boundary = math.inf
    """The positional encoding of a path changes when its node count exceeds this."""

    def __init__(self, model: Any, layout: LoraLayout | None = None) -> None:
        self.model, self.layout = model, layout
        self.device: torch.device = model.device
        self.config = model.config.get_text_config()
        self._modules = list(model.modules())
        self._layers = [m for m in self._modules if isinstance(m, GradientCheckpointingLayer)]
        self._fused = build_fused_forwards(model)

    @abstractmethod
    def compute_states(
        self, tree: PrefixTree, chunk: TreeChunk, rows: Indices, options: ForwardOptions
    ) -> Tensor:
        """Return the inputs of `head` at the ascending `chunk.nodes[rows]`."""

    @abstractmethod
    def compute_layer_states(
        self, tree: PrefixTree, options: ForwardOptions, final_norm: bool
    ) -> Tensor:
        """Return each layer's output as [layers, nodes, width]."""

    @contextmanager
    def apply_weights(self, lora: LoraWeights | None) -> Iterator[None]:
        """Apply `lora` and the fused layers. Dropout is off: shared nodes would share its mask."""
        forwards = self._fused
        if lora and self.layout:
            forwards = forwards | build_lora_forwards(self.layout, lora, forwards)
        training_modules = [module for module in self._modules if module.training]
        for module in training_modules:
            module.training = False
        try:
            with replace_forwards(forwards):
                yield
        finally:
            for module in training_modules:
                module.training = True

    @contextmanager
    def _inject_embeddings(self, tokens: Tensor, extra_rows: Tensor | None) -> Iterator[Tensor]:
        """Yield input ids for `tokens`, whose negative entries get their row of `extra_rows`."""

        def replace_rows(module: Module, inputs: Any, embeddings: Tensor) -> Tensor:
            assert extra_rows is not None
            return torch.where(tokens[..., None] < 0, extra_rows.to(embeddings.dtype), embeddings)

        with ExitStack() as stack:
            if extra_rows is not None:
                stack.enter_context(
                    self.model.get_input_embeddings().register_forward_hook(replace_rows)
                )
            yield tokens.clamp(min=0)

    def _build_checkpointed_forwards(self, context: Callable[[], Any]) -> dict[Module, Forward]:
        """Return layer forwards that recompute their activations inside `context()`."""
        recompute = partial(
            checkpoint, use_reentrant=False, context_fn=lambda: (nullcontext(), context())
        )
        layers = (layer for layer in self._layers if not has_hooks(layer))
        return {layer: partial(recompute, layer.forward) for layer in layers}


class TreeBackend(Backend):
    """Runs each node once, in one unpadded row, with its depth as its position."""

    name = "tree"

    def __init__(self, model: Any, layout: LoraLayout | None = None) -> None:
        super().__init__(model, layout)
        self.head = LinearHead(model)
        self._decoder = get_decoder(model)

    def compute_states(
        self, tree: PrefixTree, chunk: TreeChunk, rows: Indices, options: ForwardOptions
    ) -> Tensor:
        states = self._run_chunk(tree, chunk, options).last_hidden_state[0]
        return states[to_device(rows, self.device)]

    def compute_layer_states(
        self, tree: PrefixTree, options: ForwardOptions, final_norm: bool
    ) -> Tensor:
        flags = {"output_hidden_states": True, "tie_last_hidden_states": final_norm}
        output = self._run_chunk(tree, select_all_nodes(tree), options, **flags)
        return torch.cat(output.hidden_states[1:])

    def _run_chunk(
        self, tree: PrefixTree, chunk: TreeChunk, options: ForwardOptions, **flags: bool
    ) -> Any:
        blocks = BlockAttentionMask(tree, chunk, self.device)

        @contextmanager
        def configure_model() -> Iterator[None]:
            attention = use_attention(self.config, BLOCK_ATTENTION, lambda window: (blocks, window))
            with attention, self.apply_weights(options.lora):
                yield

        recomputes = options.needs_recomputation(len(chunk.nodes))
        layers = self._build_checkpointed_forwards(configure_model) if recomputes else {}
        tokens, depth = (to_device(a[chunk.nodes], self.device) for a in (tree.token, tree.depth))
        with configure_model(), replace_forwards(layers):
            return self._run_decoder(tokens, depth, options.gather_extra_rows(tokens), **flags)

    def _run_decoder(
        self, tokens: Tensor, depth: Tensor, extra_rows: Tensor | None, **flags: bool
    ) -> Any:
        with self._inject_embeddings(tokens, extra_rows) as input_ids:
            return self._decoder(
                input_ids=input_ids[None],
                # Without a padding mask, transformers would infer packed sequences from `depth`.
                attention_mask=torch.ones_like(tokens, dtype=torch.bool)[None],
                position_ids=depth[None],
                use_cache=False,
                **flags,
            )
