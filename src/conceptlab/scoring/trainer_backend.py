"""The tree backend for a model that a `transformers.Trainer` owns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conceptlab.devices.selection import to_device
from conceptlab.scoring.attention import TreeChunk, use_attention
from conceptlab.scoring.backend import ForwardOptions, TreeBackend
from conceptlab.scoring.kernels import replace_forwards
from conceptlab.scoring.lean_layers import build_lean_forwards
from conceptlab.scoring.path_attention import PATH_ATTENTION, PathAttentionMask
from conceptlab.scoring.prefix_tree import PrefixTree
from conceptlab.scoring.streaming_head import StreamingHead


class TrainerBackend(TreeBackend):
    """Leaves dropout and activation checkpointing to the model, and runs whole trees only."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.head = StreamingHead(model)
        self._forwards = build_lean_forwards(model, self._fused)

    @contextmanager
    def configure_model(self) -> Iterator[None]:
        """Run a pass inside this block, with its backward pass, which may recompute layers."""
        with use_attention(self.config, PATH_ATTENTION), replace_forwards(self._forwards):
            yield

    def _run_chunk(
        self, tree: PrefixTree, chunk: TreeChunk, options: ForwardOptions, **flags: bool
    ) -> Any:
        mask = PathAttentionMask(tree, self.device)
        tokens, depth = (to_device(values, self.device) for values in (tree.token, tree.depth))
        with use_attention(self.config, PATH_ATTENTION, lambda window: (mask, window)):
            return self._run_decoder(tokens, depth, None, **flags)
