"""Fused replacements for the forward methods of a model's layers.

Each computes what its layer computes, in the same precision. A layer that is not recognized, or
that has hooks, is not replaced.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from conceptlab.devices import selection as devices
from conceptlab.modeling.lora import LoraLayout, LoraWeights

Forward = Callable[..., Any]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _OneDnnLinear.apply(gradient, context.saved_tensors[0].T, None), None, None


def _forward_frozen(layer: Any, weight: Tensor | None, inputs: Tensor) -> Tensor:
    """Apply the frozen linear `layer`, with `weight` in place of its own if that is given."""
    weight = layer.weight if weight is None else weight
    weight = weight.T if isinstance(layer, Conv1D) else weight
    is_cpu_fp32 = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32
    if devices.USE_ONEDNN and is_cpu_fp32 and not torch.is_autocast_enabled("cpu"):
        return _OneDnnLinear.apply(inputs, weight, layer.bias)
    return functional.linear(inputs, weight, layer.bias)


def forward_lora(forward_base: Forward, down: Tensor, up: Tensor, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    result = torch.addmm(forward_base(rows), rows @ down.to(rows.dtype), up.to(rows.dtype).T)
    return result.view(*inputs.shape[:-1], -1)


def _forward_peft(layer: Any, inputs: Tensor) -> Tensor:
    """Apply all active adapters of the PEFT `layer` as one low-rank product."""
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    if not names:
        return layer.base_layer(inputs)
    down = torch.cat([layer.lora_A[name].weight for name in names])
    up = torch.cat([layer.lora_B[name].weight * layer.scaling[name] for name in names], dim=1)
    return forward_lora(layer.base_layer, down.T, up, inputs)


def is_plain_peft_lora(layer: Any) -> bool:
    return (
        type(layer).__module__ in ("peft.tuners.lora.layer", "peft.tuners.lora.bnb")
        and type(layer).__name__ in ("Linear", "Linear4bit")
        and not (layer.lora_variant or layer.merged or layer.disable_adapters)
        and not any(layer.lora_bias.values())
    )


def _build_fused_forward(layer: Module) -> Forward | None:
    if type(layer) in (Linear, Conv1D):
        is_frozen = not any(weight.requires_grad for weight in layer.parameters())
        return partial(_forward_frozen, layer, None) if is_frozen else None
    if type(layer) is NewGELUActivation:
        return partial(functional.gelu, approximate="tanh")
    if is_plain_peft_lora(layer) and not any(map(has_hooks, layer.modules())):
        return partial(_forward_peft, layer)
    return None


def has_hooks(layer: Module) -> bool:
    return "forward" in vars(layer) or bool(layer._forward_hooks or layer._forward_pre_hooks)


def build_fused_forwards(model: Module) -> dict[Module, Forward]:
    layers = (layer for layer in model.modules() if not has_hooks(layer))
    return {layer: forward for layer in layers if (forward := _build_fused_forward(layer))}


def build_lora_forwards(
    layout: LoraLayout, weights: LoraWeights, fused: Mapping[Module, Forward]
) -> dict[Module, Forward]:
    """Return forwards that apply `weights` to the projections of `layout`."""
    layers = [projection.module for projection in layout.projections]
    forwards = [fused.get(layer) or partial(type(layer).forward, layer) for layer in layers]
    if weights.merged is not None:
        pairs = zip(layers, weights.merged, strict=True)
        forwards = [partial(_forward_frozen, *pair) for pair in pairs]
    if weights.matrices is not None:
        factors = zip(forwards, layout.pair_matrices(weights.matrices), strict=True)
        forwards = [partial(forward_lora, forward, *pair) for forward, pair in factors]
    return dict(zip(layers, forwards, strict=True))


@contextmanager
def replace_forwards(forwards: Mapping[Module, Forward]) -> Iterator[None]:
    """Override the `forward` of each key of `forwards` inside the block."""
    previous = {layer: vars(layer).get("forward") for layer in forwards}
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer, original in previous.items():
            del vars(layer)["forward"]
            if original:
                vars(layer)["forward"] = original
