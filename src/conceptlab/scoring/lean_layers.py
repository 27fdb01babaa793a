"""Forward methods that save fewer activations, and make fewer passes over them.

They differ from the layers' own by rounding only. A layer that is not recognized, or that has
hooks, is not replaced.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, Linear, Module, functional

from conceptlab.scoring.kernels import Forward, has_hooks, is_plain_peft_lora

# Their norm scales by `weight`, and their MLP is `down_proj(act_fn(gate_proj(x)) * up_proj(x))`.
FAMILIES = ("Granite", "Llama", "Mistral", "Qwen2", "Qwen3")


class _FrozenRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        scale = (norm.square() / inputs.shape[-1] + epsilon).rsqrt()
        context.save_for_backward(inputs, weight, scale)
        return (inputs * scale).mul_(weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        inputs, weight, scale = context.saved_tensors
        gradient = gradient * weight
        projection = (gradient * inputs).mean(-1, keepdim=True) * scale.square()
        return gradient.addcmul_(inputs, projection, value=-1).mul_(scale), None, None


class _SwiGlu(torch.autograd.Function):
    """`silu(gate) * up` and its product with `down.T`, without saving the former."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(gate, up, down)
        product = functional.silu(gate).mul_(up)
        return product, product @ down.T

    @staticmethod
    def backward(
        context: Any, gradient: Tensor, hidden_gradient: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        gate, up, down = context.saved_tensors
        gradient, activation = gradient.addmm(hidden_gradient, down), functional.silu(gate)
        down_gradient = hidden_gradient.T @ (activation * up)
        gate_gradient = torch.ops.aten.silu_backward(gradient * up, gate)
        return gate_gradient, activation.mul_(gradient), down_gradient


def _forward_norm(layer: Any, inputs: Tensor) -> Tensor:
    if layer.weight.requires_grad or not inputs.dtype == layer.weight.dtype == torch.float32:
        return type(layer).forward(layer, inputs)
    return _FrozenRmsNorm.apply(inputs, layer.weight, layer.variance_epsilon)


def _forward_mlp(layer: Any, name: str, inputs: Tensor) -> Tensor:
    """`name` is the only adapter of `down_proj`."""
    rows, projection = inputs.flatten(0, -2), layer.down_proj
    gate, up = layer.gate_proj(rows), layer.up_proj(rows)
    product, hidden = _SwiGlu.apply(gate, up, projection.lora_A[name].weight.to(gate.dtype))
    return _add_adapters(projection, product, {name: hidden}).view(*inputs.shape[:-1], -1)


def _forward_lora(layer: Any, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    hidden = {
        name: layer.lora_dropout[name](rows) @ layer.lora_A[name].weight.to(rows.dtype).T
        for name in _get_active_names(layer)
    }
    return _add_adapters(layer, rows, hidden).view(*inputs.shape[:-1], -1)


def _add_adapters(layer: Any, rows: Tensor, hidden: Mapping[str, Tensor]) -> Tensor:
    """Add each adapter's output to the base layer's, in place. `hidden` has the outputs of A."""
    result = layer.base_layer(rows)
    if type(layer.base_layer) is not Linear:  # a custom autograd function may return a view
        result = result.clone()
    for name, states in hidden.items():
        up = layer.lora_B[name].weight.to(result.dtype)
        result = result.addmm_(states.to(result.dtype), up.T, alpha=layer.scaling[name])
    return result


def _list_adapters(layer: Any) -> list[str]:
    """Return the active adapters of a plain LoRA layer without hooks. Other layers have none."""
    if not is_plain_peft_lora(layer) or any(map(has_hooks, layer.modules())):
        return []
    return _get_active_names(layer)


def _get_active_names(layer: Any) -> list[str]:
    return [name for name in layer.active_adapters if name in layer.lora_A]


def _build_lean_forward(layer: Any) -> Forward | None:
    name = type(layer).__name__
    is_stock = type(layer).__module__.startswith("transformers.models.")
    if is_stock and name.removesuffix("RMSNorm") in FAMILIES:
        return partial(_forward_norm, layer)
    if is_stock and name.removesuffix("MLP") in FAMILIES:
        is_silu = type(layer.act_fn).__name__ in ("SiLU", "SiLUActivation")
        names = _list_adapters(layer.down_proj)
        if is_silu and len(names) == 1 and type(layer.down_proj.lora_dropout[names[0]]) is Identity:
            return partial(_forward_mlp, layer, names[0])
    if is_plain_peft_lora(layer) and not any(map(has_hooks, layer.modules())):
        return partial(_forward_lora, layer)
    return None


def build_lean_forwards(model: Module, fused: Mapping[Module, Forward]) -> dict[Module, Forward]:
    """Return `fused`, with these forwards added. Unlike the fused LoRA, this one has dropout."""
    layers = (layer for layer in model.modules() if not has_hooks(layer))
    return {**fused, **{each: lean for each in layers if (lean := _build_lean_forward(each))}}
