"""Selection of a backend by numerical comparison with the model's own forward pass."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from conceptlab.errors import InputError
from conceptlab.modeling.architectures import check_causal
from conceptlab.modeling.lora import LoraLayout, LoraWeights
from conceptlab.scoring.attention import TreeChunk, use_attention
from conceptlab.scoring.backend import Backend, ForwardOptions, TreeBackend, select_all_nodes
from conceptlab.scoring.padded_backend import PaddedBackend, get_length_boundary
from conceptlab.scoring.prefix_tree import Span, build_tree

# The test suite verifies these with every config option, so a library call skips their check.
VERIFIED_MODEL_TYPES = (
    *("cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite"),
    *("llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"),
)
# These make a node's output depend on its index in the row, but only in rows longer than the probe.
_INDEX_DEPENDENT_OPTIONS = ("attn_temperature_tuning", "index_topk")
# Relative errors, by the size of the model's dtype in bytes.
STATE_TOLERANCE = {4: 2e-3, 2: 0.15}
GRADIENT_TOLERANCE = {4: 1e-2, 2: 0.25}
log = logging.getLogger(__name__)
_backend_types: WeakKeyDictionary[Any, type[Backend]] = WeakKeyDictionary()


class MismatchError(Exception):
    """A backend's result differs from the model's own."""


class Probe:
    """Two sequences with a common prefix, so that the second's indices differ from its depths."""

    def __init__(self, model: Any) -> None:
        self.model, vocabulary_size = model, model.config.get_text_config().vocab_size
        tokens = np.random.default_rng(0).integers(5, min(vocabulary_size, 250), 30).tolist()
        tokens[4], tokens[20] = 5, 6
        self._paths = [tuple(tokens[:20]), (*tokens[:4], *tokens[20:])]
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
            for part in np.split(self.nodes, [10])
        ]
        return torch.cat(states)[self.tree.edge_node]

    def assert_close(self, name: str, actual: Tensor, expected: Tensor | None) -> None:
        """Compare row by row, relative to each row's distance from the median row."""
        if expected is None or expected.shape != actual.shape:
            raise MismatchError(f"the {name} have different shapes")
        actual, expected = actual.float(), expected.float()
        scale = (expected - expected.quantile(0.5, dim=0)).norm(dim=1)
        error = ((actual - expected).norm(dim=1) / scale.clamp(min=scale.mean())).max().item()
        log.debug("Relative error of the %s: %.2g", name, error)
        if not error <= STATE_TOLERANCE[self.model.dtype.itemsize]:
            raise MismatchError(f"the {name} differ by a relative error of {error:.2g}")


def find_mismatch(check: Callable[..., None], *args: Any) -> str | None:
    """Return why `check` failed, or None. Any layer may reject a backend's inputs in any way."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            check(*args)
    except Exception as error:
        log.debug("The self-check failed", exc_info=True)
        summary = " ".join(str(error).strip().partition("\n\n")[0].split())[:300]
        return summary if isinstance(error, MismatchError) else f"{type(error).__name__}: {summary}"
    return None


def _check_row_length_independence(config: Any) -> None:
    if get_length_boundary(config) < np.inf:
        raise MismatchError("LongRoPE depends on the sequence length")
    for option in _INDEX_DEPENDENT_OPTIONS:
        if getattr(config, option, None):
            raise MismatchError(f"`{option}` depends on a token's index in its row")


def _check_tree(model: Any) -> None:
    backend, probe, options = TreeBackend(model), Probe(model), ForwardOptions(1024)
    _check_row_length_independence(backend.config)
    # A token of the first sequence must have no effect on the second. Unlike a difference of
    # outputs, a zero gradient is exact in every dtype.
    marked = build_tree([Span((5, 5, -1, 7, 0), 1), Span((5, 6, 7, 0), 3)])
    with torch.enable_grad():
        token = torch.tensor([5], device=model.device)
        extra = model.get_input_embeddings()(token).detach().requires_grad_()
        states = backend.compute_states(
            marked,
            select_all_nodes(marked),
            marked.edge_node[-1:],
            ForwardOptions(1024, None, extra),
        )
        (gradient,) = torch.autograd.grad(states[0, ::2].sum(), extra)
    if gradient.any():
        raise MismatchError("a layer mixes tokens outside the attention mask")
    with backend.apply_weights(None):
        expected, logits = probe.run_reference("eager")  # SDPA ignores a soft cap
    if expected is None:
        raise MismatchError("the model does not call its output layer")
    probe.assert_close("hidden states", probe.run_backend(backend, options), expected)
    probe.assert_close("cached hidden states", probe.run_cached(backend, options), expected)
    head_error = (backend.head.compute_logits(expected) - logits).abs().max() / logits.abs().max()
    if not head_error <= max(4 * torch.finfo(model.dtype).eps, 1e-5):
        raise MismatchError("the model transforms its logits in an unknown way")


def _check_padded(model: Any) -> None:
    backend, probe = PaddedBackend(model), Probe(model)
    with backend.apply_weights(None):
        logits = probe.run_reference()[1]
    probe.assert_close("logits", probe.run_backend(backend, ForwardOptions(1024)), logits)


def check_compiled(backend: Backend, layout: LoraLayout, rank: int, token_budget: int) -> None:
    """Compare the states and gradients of `backend` with the model's own forward pass.

    With `rank` 0, the gradient is that of an extra embedding. This is the backend's first input
    in every process, so kernel selection does not depend on the order of jobs.
    """
    model, probe = backend.model, Probe(backend.model)
    generator = torch.Generator(model.device).manual_seed(0)
    if rank:
        shape = (sum(layout.widths), rank)
        weights = 0.01 * torch.randn(shape, generator=generator, device=model.device)
        weights = weights.to(model.dtype).requires_grad_()
        options = ForwardOptions(token_budget, LoraWeights(weights, None), is_backward_next=True)
    else:
        first_token = torch.tensor(probe.tree.token[:1], device=model.device)
        weights = model.get_input_embeddings()(first_token).float().requires_grad_()
        options = ForwardOptions(token_budget, None, weights, is_backward_next=True)
        probe.tree.token[0] = -1

    def compute_gradient(logits: Tensor) -> Tensor:
        return torch.autograd.grad(logits.log_softmax(-1)[:, 5].mean(), weights)[0].float()

    def substitute_first(module: Any, inputs: Any, embeddings: Tensor) -> Tensor | None:
        return None if rank else torch.cat([weights[None].to(embeddings), embeddings[:, 1:]], 1)

    with torch.enable_grad():
        hook = model.get_input_embeddings().register_forward_hook(substitute_first)
        with hook, backend.apply_weights(options.lora):
            expected_states, logits = probe.run_reference("eager")
        expected = compute_gradient(logits)
        states = probe.run_backend(backend, options)
        actual = compute_gradient(backend.head.compute_logits(states))
    probe.assert_close("hidden states", states, expected_states)
    error = ((actual - expected).norm() / expected.norm()).item()
    log.debug("Relative error of the gradients: %.2g", error)
    if not error <= GRADIENT_TOLERANCE[model.dtype.itemsize]:
        raise MismatchError(f"the gradients differ by a relative error of {error:.2g}")
    weights.requires_grad_(False)
    probe.assert_close("cached hidden states", probe.run_cached(backend, options), expected_states)


def select_backend_type(model: Any, trust_verified: bool = False) -> type[Backend]:
    """Return the fastest uncompiled backend that reproduces `model`'s own forward pass."""
    config = model.config
    check_causal(config.to_dict())
    is_trusted = trust_verified and config.model_type in VERIFIED_MODEL_TYPES
    if is_trusted and not find_mismatch(_check_row_length_independence, config):
        return TreeBackend
    if model not in _backend_types:
        tree_mismatch = find_mismatch(_check_tree, model)
        if tree_mismatch:
            if mismatch := find_mismatch(_check_padded, model):
                raise InputError(
                    f"model_type={config.model_type!r} cannot be scored exactly: it is not causal, "
                    f"or its output depends on the other rows of a batch ({mismatch})."
                )
            log.info("Scoring padded rows, not a prefix tree: %s", tree_mismatch)
        _backend_types[model] = PaddedBackend if tree_mismatch else TreeBackend
    return _backend_types[model]
