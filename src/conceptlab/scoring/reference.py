"""The model's own forward pass on a probe, and a comparison against its rounding error."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from conceptlab.components.spans import Span
from conceptlab.scoring.attention import TreeChunk, use_attention
from conceptlab.scoring.backend import Backend, ForwardOptions, select_all_nodes
from conceptlab.scoring.kernels import Forward, replace_forwards
from conceptlab.scoring.prefix_tree import build_tree

MAX_ROUNDING_RATIO = 3
"""A backend's error may be this multiple of that of the model's own 16-bit pass."""
FP32_TOLERANCE = 2e-3
log = logging.getLogger(__name__)


class MismatchError(Exception):
    """A backend's result differs from the model's own."""


class Expected(NamedTuple):
    """A result of the model's own forward pass, in fp32 and in the model's dtype."""

    exact: Tensor
    rounded: Tensor


class Probe:
    """Sequences that branch off the first, so that their nodes' indices differ from their depths.

    `branches` has the length of each sequence's shared prefix, and that of its remainder.
    """

    def __init__(
        self, model: Any, branches: tuple[tuple[int, int], ...] = ((0, 20), (4, 10)), seed: int = 0
    ) -> None:
        self.model, config = model, model.config.get_text_config()
        generator = np.random.default_rng(seed)
        self._paths: list[tuple[int, ...]] = []
        for shared_length, length in branches:
            tokens = generator.integers(7, min(config.vocab_size, 250), length).tolist()
            prefix = self._paths[0][:shared_length] if self._paths else ()
            self._paths.append((*prefix, 6 if prefix else 5, *tokens[1:]))
        self.tree = build_tree([Span((*path, 0), 1) for path in self._paths])
        self.nodes = np.arange(len(self.tree.token))

    def run_reference(self, attention: str | None = None) -> tuple[Tensor | None, Tensor]:
        """Return the output layer's inputs, if it is called, and the logits at each tree edge."""
        model, states, config = self.model, [], self.model.config.get_text_config()
        with ExitStack() as stack:
            stack.enter_context(use_attention(config, attention or config._attn_implementation))
            if (layer := model.get_output_embeddings()) is not None:
                hook = layer.register_forward_pre_hook(lambda _, args: states.append(args[0][0]))
                stack.enter_context(hook)
            rows = (torch.tensor([path], device=model.device) for path in self._paths)
            logits = [model(input_ids=row, use_cache=False).logits[0] for row in rows]
        return torch.cat(states) if states else None, torch.cat(logits).float()

    def run_backend(self, backend: Backend, options: ForwardOptions) -> Tensor:
        chunk = select_all_nodes(self.tree)
        return backend.compute_states(self.tree, chunk, self.nodes, options)[self.tree.edge_node]

    def run_cached(self, backend: Backend, options: ForwardOptions) -> Tensor:
        """Like `run_backend`, in two chunks with a key-value cache."""
        cache: Any = {}
        states = [
            backend.compute_states(
                self.tree,
                TreeChunk(part, self.nodes[: part[-1] + 1], cache),
                part - part[0],
                options,
            )
            for part in np.split(self.nodes, [len(self.nodes) // 3])
        ]
        return torch.cat(states)[self.tree.edge_node]


@contextmanager
def compute_in_fp32(model: Any) -> Iterator[None]:
    """Upcast each layer's weights only while it runs, so that no fp32 copy of `model` is made."""
    layers = _list_upcast_layers(model)
    with replace_forwards({m: partial(_run_upcast, m, m.forward) for m in layers}):
        yield


def _list_upcast_layers(module: Module) -> list[Module]:
    if isinstance(module, GradientCheckpointingLayer) or [*module.parameters(recurse=False)]:
        return [module]
    return [layer for child in module.children() for layer in _list_upcast_layers(child)]


def _is_plain_weight(value: Any) -> bool:
    return type(value) is Parameter  # not a quantized one


def _run_upcast(layer: Module, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    def upcast_tensor(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.is_floating_point() else tensor

    def run_layer(*inputs: Any) -> Any:
        originals = {module: module._parameters for module in layer.modules()}
        try:
            for module, parameters in originals.items():
                module._parameters = tree_map_only(_is_plain_weight, upcast_tensor, parameters)
            return forward(*tree_map_only(Tensor, upcast_tensor, inputs), **kwargs)
        finally:
            for module, parameters in originals.items():
                module._parameters = parameters

    if torch.is_grad_enabled():
        return checkpoint(run_layer, *args, use_reentrant=False)
    return run_layer(*args)


def compute_row_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """Return each row's error, relative to its distance from the median row."""
    actual, expected = actual.detach().float(), expected.detach().float()
    scale = (expected - expected.median(dim=0).values if len(expected) > 1 else expected).norm(
        dim=1
    )
    return (actual - expected).norm(dim=1) / scale.clamp(min=scale.mean())


def assert_within_rounding(name: str, actual: Tensor, expected: Expected) -> None:
    """Compare the mean row error, and the largest, with those of the model's own pass."""
    if actual.shape != expected.exact.shape:
        raise MismatchError(
            f"the {name} have shape {tuple(actual.shape)}, expected {tuple(expected.exact.shape)}"
        )
    errors, rounding = (compute_row_errors(x, expected.exact) for x in (actual, expected.rounded))
    for reduce in (torch.mean, torch.amax):
        error, own_error = reduce(errors).item(), reduce(rounding).item()
        log.debug("%s error of the %s: %.2g; own: %.2g", reduce.__name__, name, error, own_error)
        if not error <= max(MAX_ROUNDING_RATIO * own_error, FP32_TOLERANCE):
            raise MismatchError(
                f"the {name} differ by a relative error of {error:.2g}, and the model's own "
                f"rounding error is {own_error:.2g}"
            )
