"""LoRA adapters as flat tensors, kept outside the base model so that it is never modified."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor
from torch.nn import Linear, functional
from transformers.pytorch_utils import Conv1D

from conceptlab.config.training import Lora
from conceptlab.modeling.loading import get_decoder

# Merging copies the projections' weights, and saves little beside a wide matmul.
MAX_MERGED_PARAMETERS = 10**9
# Other subclasses of Linear, such as grouped projections, are not one matmul.
_LINEAR_TYPES = {"Linear", "Linear4bit", "Linear8bitLt", "FalconLinear", "Conv1D"}
# MoE routers and experts, and a convolution's kernel generator, which PEFT fails to load.
_EXCLUDED_NAMES = re.compile(r"\.(gate|router|sconv|\w*expert\w*)(\.|$)")


class Projection(NamedTuple):
    name: str
    module: Any
    in_features: int
    out_features: int


class Adapter(NamedTuple):
    """`weights` is fp32: each projection's A [rank, in] and B [out, rank], flattened in order."""

    weights: Tensor
    config: Lora


class LoraWeights(NamedTuple):
    """The adapters of one forward pass. Either field may be None."""

    matrices: Tensor | None
    """[sum of widths, total rank]: each projection's transposed A, then its scaled B."""
    merged: Sequence[Tensor] | None
    """For each projection, a weight that replaces its own."""


def find_projections(model: Any) -> list[Projection]:
    """Return the text backbone's linear layers, except MoE blocks and Mamba's `out_proj`.

    PEFT rejects Mamba's `out_proj`, since its fused kernel bypasses the layer. A layer of an
    external adapter stands for the one that it wraps.
    """
    backbone = set(get_decoder(model).modules()) - {model.get_output_embeddings()}
    for wrapper in (each for each in model.modules() if isinstance(each, BaseTunerLayer)):
        backbone -= {inner for child in wrapper.children() for inner in child.modules()}
    projections = []
    for name, module in model.named_modules():
        layer = module.get_base_layer() if isinstance(module, BaseTunerLayer) else module
        if module not in backbone or type(layer).__name__ not in _LINEAR_TYPES:
            continue
        parent, _, suffix = name.rpartition(".")
        is_mamba_output = suffix == "out_proj" and hasattr(model.get_submodule(parent), "conv1d")
        if not _EXCLUDED_NAMES.search(name) and not is_mamba_output:
            is_linear = isinstance(layer, Linear)
            shape = (layer.in_features, layer.out_features) if is_linear else layer.weight.shape
            projections.append(Projection(name, module, *shape))
    return projections


class _Permute(torch.autograd.Function):
    """A gather whose backward pass is the inverse gather, not a scatter-add."""

    @staticmethod
    def forward(context: Any, values: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        context.inverse = inverse
        return values.index_select(0, order)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.inverse), None, None


class LoraLayout:
    """The position of each projection of one model in an adapter's flat tensor."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.projections = find_projections(model)
        self.widths = [n for p in self.projections for n in (p.in_features, p.out_features)]
        is_b = torch.tensor([False, True] * len(self.projections))
        self._is_b_row = is_b.repeat_interleave(torch.tensor(self.widths, dtype=torch.long))[
            :, None
        ].to(model.device)
        self._get_permutation = lru_cache(2)(self._build_permutation)
        self._get_initial_weights = lru_cache(1)(self._sample_initial_weights)

    def create_adapter(self, config: Lora, seed: int) -> Adapter:
        """Return a trainable adapter, initialized as PEFT does after `torch.manual_seed(seed)`."""
        weights = self._get_initial_weights(config.rank, seed).to(self.model.device, copy=True)
        return Adapter(weights.requires_grad_(), config)

    def split_weights(self, weights: Tensor) -> list[Tensor]:
        """Return views of `weights`: A and B of each projection."""
        rank = len(weights) // sum(self.widths)
        blocks = weights.split([rank * width for width in self.widths])
        return [b.view(-1, rank) if i % 2 else b.view(rank, -1) for i, b in enumerate(blocks)]

    def to_matrices(self, adapter: Adapter) -> Tensor:
        """Return `adapter` in the layout of `LoraWeights.matrices`, in the model's dtype."""
        weights, (rank, alpha) = adapter.weights, (adapter.config.rank, adapter.config.alpha)
        if alpha != rank:
            scale = torch.where(self._is_b_row, alpha / rank, 1.0)
            weights = (weights.view(-1, rank) * scale).flatten()
        permuted = _Permute.apply(weights.to(self.model.dtype), *self._get_permutation(rank))
        return permuted.view(-1, rank)

    def pair_matrices(self, matrices: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return views of `matrices`: down [in, rank] and up [out, rank] of each projection."""
        blocks = matrices.split(self.widths)
        return list(zip(blocks[::2], blocks[1::2], strict=True))

    def merge_weights(self, matrices: Tensor) -> list[Tensor]:
        """Return each projection's weight plus its update. The model is not modified."""
        return [
            torch.addmm(p.module.weight, down, up.T)
            if isinstance(p.module, Conv1D)
            else torch.addmm(p.module.weight, up, down.T)
            for p, (down, up) in zip(self.projections, self.pair_matrices(matrices), strict=True)
        ]

    def _sample_initial_weights(self, rank: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        weights = torch.zeros(rank * sum(self.widths))
        blocks = self.split_weights(weights)
        for a, b in zip(blocks[::2], blocks[1::2], strict=True):
            # PEFT constructs A and B as default linear layers before it initializes A.
            torch.rand(a.numel() + b.numel(), generator=generator)
            torch.nn.init.kaiming_uniform_(a, a=math.sqrt(5), generator=generator)
        return weights

    def _build_permutation(self, rank: int) -> tuple[Tensor, Tensor]:
        """Return the gather that transposes each A, and its inverse."""
        indices = torch.arange(rank * sum(self.widths), dtype=torch.int32, device=self.model.device)
        blocks, order, inverse = self.split_weights(indices), [], []
        for a, b in zip(blocks[::2], blocks[1::2], strict=True):
            order += [a.T.flatten(), b.flatten()]
            inverse += [a.view(-1, rank).T.flatten(), b.flatten()]
        return torch.cat(order), torch.cat(inverse)


class AdapterStack:
    """Frozen adapters and at most one trainable adapter, applied as one low-rank product.

    With `padded_rank`, zero columns extend the product to that rank. Otherwise frozen adapters are
    merged into a copy of small fp32 weights. In 16 or 4 bits, merging would round them away.
    """

    def __init__(
        self,
        layout: LoraLayout,
        frozen: Sequence[Adapter],
        trainable: Adapter | None = None,
        padded_rank: int | None = None,
    ) -> None:
        self.layout, self.trainable = layout, trainable
        model = layout.model
        with torch.no_grad():
            empty = torch.zeros(sum(layout.widths), 0, dtype=model.dtype, device=model.device)
            self._frozen = torch.cat([empty, *map(layout.to_matrices, frozen)], dim=1)
        self._merged = None
        if padded_rank is not None:
            rank = self._frozen.shape[1] + (trainable.config.rank if trainable else 0)
            self._frozen = functional.pad(self._frozen, (0, padded_rank - rank))
        elif frozen and _can_merge(model):
            self._merged, self._frozen = layout.merge_weights(self._frozen), empty

    def get_weights(self) -> LoraWeights:
        matrices = self._frozen
        if self.trainable:
            matrices = torch.cat([matrices, self.layout.to_matrices(self.trainable)], dim=1)
        return LoraWeights(matrices if matrices.numel() else None, self._merged)

    def get_frozen_weights(self) -> LoraWeights:
        """Return `get_weights` with zeros for the trainable adapter, so no shape changes."""
        rank = self.trainable.config.rank if self.trainable else 0
        matrices = functional.pad(self._frozen, (0, rank))
        return LoraWeights(matrices if matrices.numel() else None, self._merged)


def _can_merge(model: Any) -> bool:
    if any(type(parameter) is not torch.nn.Parameter for parameter in model.parameters()):
        return False  # quantized or sharded
    if any(isinstance(module, BaseTunerLayer) for module in model.modules()):
        return False  # a merged weight would bypass the external adapter
    is_fp32 = model.dtype == torch.float32
    return bool(is_fp32 and model.device.type == "cpu") and (
        model.num_parameters() <= MAX_MERGED_PARAMETERS
    )
