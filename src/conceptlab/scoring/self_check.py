"""Selection of a backend by numerical comparison with the model's own forward pass."""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from conceptlab.components.spans import Span
from conceptlab.errors import InputError
from conceptlab.modeling.architectures import check_causal
from conceptlab.modeling.lora import LoraLayout, LoraWeights
from conceptlab.scoring.attention import use_attention
from conceptlab.scoring.backend import Backend, ForwardOptions, TreeBackend, select_all_nodes
from conceptlab.scoring.padded_backend import PaddedBackend, get_length_boundary
from conceptlab.scoring.prefix_tree import build_tree
from conceptlab.scoring.reference import (
    FP32_TOLERANCE,
    Expected,
    MismatchError,
    Probe,
    assert_within_rounding,
    compute_in_fp32,
    compute_row_errors,
)

# The test suite verifies these with every config option, so a library call skips their check.
VERIFIED_MODEL_TYPES = (
    *("cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite"),
    *("llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"),
)
# These make a node's output depend on its index in the row, but only in rows longer than the probe.
_INDEX_DEPENDENT_OPTIONS = ("attn_temperature_tuning", "index_topk")
# The padded backend is the model's own forward pass, so this only has to reject a model that is not
# causal. It is a relative error, by the size of the model's dtype in bytes.
PADDED_TOLERANCE = {4: FP32_TOLERANCE, 2: 0.15}
# Trees of three attention blocks and one bucket size. The first leaves stale graph inputs.
FIRST_BRANCHES = ((0, 60), (50, 70), (7, 110), (20, 70))
CHECKED_BRANCHES = ((0, 120), (90, 30), (30, 90), (4, 60))
log = logging.getLogger(__name__)
_backend_types: WeakKeyDictionary[Any, type[Backend]] = WeakKeyDictionary()


def summarize_error(error: Exception) -> str:
    summary = " ".join(str(error).strip().partition("\n\n")[0].split())[:300]
    return summary if isinstance(error, MismatchError) else f"{type(error).__name__}: {summary}"


def find_mismatch(check: Callable[..., None], *args: Any) -> str | None:
    """Return why `check` failed, or None. Any layer may reject a backend's inputs in any way."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            check(*args)
    except Exception as error:
        log.debug("The self-check failed", exc_info=True)
        return summarize_error(error)
    return None


def _compute_expected(model: Any, run: Callable[[], list[Tensor]]) -> list[Expected]:
    rounded = exact = run()
    if model.dtype != torch.float32:
        with compute_in_fp32(model):
            exact = run()
    return [*map(Expected, exact, rounded, strict=True)]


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

    def run_reference() -> list[Tensor]:
        states, logits = probe.run_reference("eager")  # SDPA ignores a soft cap
        if states is None:
            raise MismatchError("the model does not call its output layer")
        return [states, logits]

    with backend.apply_weights(None):
        expected, (_, logits) = _compute_expected(model, run_reference)
    assert_within_rounding("hidden states", probe.run_backend(backend, options), expected)
    assert_within_rounding("cached hidden states", probe.run_cached(backend, options), expected)
    head_logits = backend.head.compute_logits(expected.rounded)
    head_error = (head_logits - logits).abs().max() / logits.abs().max()
    if not head_error <= max(4 * torch.finfo(model.dtype).eps, 1e-5):
        raise MismatchError("the model transforms its logits in an unknown way")


def _check_padded(model: Any) -> None:
    backend, probe = PaddedBackend(model), Probe(model)
    with backend.apply_weights(None):
        logits = probe.run_reference()[1]
    error = compute_row_errors(probe.run_backend(backend, ForwardOptions(1024)), logits).max()
    if not error <= PADDED_TOLERANCE[model.dtype.itemsize]:
        raise MismatchError(f"the logits differ by a relative error of {error.item():.2g}")


def check_compiled(backend: Backend, layout: LoraLayout, rank: int) -> None:
    """Compare the states and gradients of `backend` with the model's own forward pass.

    With `rank` 0, the gradient is that of an extra embedding. These are the backend's first inputs
    in every process, so kernel selection does not depend on the order of jobs.
    """
    model = backend.model
    generator = torch.Generator(model.device).manual_seed(0)

    def create_inputs(branches: Any, seed: int) -> tuple[Probe, Tensor, ForwardOptions]:
        probe = Probe(model, branches, seed)
        options = ForwardOptions(len(probe.nodes), is_backward_next=True)
        if rank:
            shape = (sum(layout.widths), rank)
            weights = 0.01 * torch.randn(shape, generator=generator, device=model.device)
            weights = weights.to(model.dtype).requires_grad_()
            return probe, weights, options._replace(lora=LoraWeights(weights, None))
        token = torch.tensor([8 + seed], device=model.device)
        weights = model.get_input_embeddings()(token).float().requires_grad_()
        probe.tree.token[0] = -1
        return probe, weights, options._replace(extra_embeddings=weights)

    def compute_gradient(logits: Tensor) -> Tensor:
        gradient = torch.autograd.grad(logits.log_softmax(-1)[:, 5].mean(), weights)[0]
        return gradient.reshape(1, -1)

    def substitute_first(module: Any, inputs: Any, embeddings: Tensor) -> Tensor | None:
        return None if rank else torch.cat([weights[None].to(embeddings), embeddings[:, 1:]], 1)

    def run_reference() -> list[Tensor]:
        # The backward pass of the fp32 reference recomputes each layer's attention.
        with use_attention(backend.config, "eager"):
            states, logits = probe.run_reference()
            assert states is not None
            return [states.detach(), compute_gradient(logits)]

    with torch.enable_grad():
        for seed, branches in enumerate([FIRST_BRANCHES, CHECKED_BRANCHES]):
            probe, weights, options = create_inputs(branches, seed)
            states = probe.run_backend(backend, options)
            gradient = compute_gradient(backend.head.compute_logits(states))
        hook = model.get_input_embeddings().register_forward_hook(substitute_first)
        with hook, backend.apply_weights(options.lora):
            expected_states, expected_gradient = _compute_expected(model, run_reference)
    assert_within_rounding("hidden states", states, expected_states)
    assert_within_rounding("gradients", gradient, expected_gradient)
    weights.requires_grad_(False)
    cached_states = probe.run_cached(backend, options)
    assert_within_rounding("cached hidden states", cached_states, expected_states)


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
