"""Reading and writing of LoRA adapters in PEFT's file format."""

from pathlib import Path

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

from conceptlab.config.training import Lora
from conceptlab.errors import InputError
from conceptlab.modeling.lora import Adapter, LoraLayout

ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
FULL_WEIGHTS_FILE = "model.safetensors"


def read_adapter(layout: LoraLayout, directory: Path) -> Adapter:
    config = LoraConfig.from_pretrained(str(directory))
    tensors, keys = load_file(directory / ADAPTER_WEIGHTS_FILE), _list_keys(layout)
    sizes = dict(zip(keys, (config.r * width for width in layout.widths), strict=True))
    if {key: tensor.numel() for key, tensor in tensors.items()} != sizes:
        raise InputError(f"The adapter in {directory} does not match the base model's layers.")
    weights = torch.cat([tensors[key].flatten() for key in keys])
    return Adapter(
        weights.to(layout.model.device, torch.float32), Lora(rank=config.r, alpha=config.lora_alpha)
    )


def write_adapter(layout: LoraLayout, adapter: Adapter, directory: Path, base_name: str) -> None:
    """Write `adapter` to `directory`. Equal weights give equal bytes."""
    config = LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=base_name,
        inference_mode=True,
        r=adapter.config.rank,
        lora_alpha=adapter.config.alpha,
        fan_in_fan_out=any(isinstance(p.module, Conv1D) for p in layout.projections),
    )
    config.target_modules = _list_target_modules(layout)  # the constructor would make it a set
    config.save_pretrained(str(directory))
    blocks = layout.split_weights(adapter.weights.detach().cpu())
    tensors = dict(zip(_list_keys(layout), blocks, strict=True))
    save_file(tensors, directory / ADAPTER_WEIGHTS_FILE, metadata={"format": "pt"})


def _list_keys(layout: LoraLayout) -> list[str]:
    names = (projection.name for projection in layout.projections)
    return [f"base_model.model.{name}.lora_{matrix}.weight" for name in names for matrix in "AB"]


def _list_target_modules(layout: LoraLayout) -> list[str]:
    """Return the projections' suffixes, or their full names if a suffix matches anything else.

    PEFT also maps a suffix such as `up_proj` to the 3-D parameters of routed experts.
    """
    names = {projection.name for projection in layout.projections}
    suffixes = {name.rpartition(".")[2] for name in names}
    matched = {n for n, _ in layout.model.named_modules() if n.rpartition(".")[2] in suffixes}
    has_experts = any(parameter.ndim == 3 for parameter in layout.model.parameters())
    return sorted(suffixes if matched == names and not has_experts else names)
