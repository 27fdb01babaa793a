"""Export of an adapter stack as one artifact that plain transformers or PEFT loads."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, GenerationConfig
from transformers.pytorch_utils import Conv1D
from transformers.utils import GENERATION_CONFIG_NAME

from conceptlab.errors import InputError
from conceptlab.files import read_json, write_json
from conceptlab.modeling.adapters import ADAPTER_WEIGHTS_FILE, FULL_WEIGHTS_FILE, read_adapter
from conceptlab.modeling.external import is_external_adapter, merge_external_adapter
from conceptlab.modeling.loading import (
    list_stop_tokens,
    load_model,
    load_tokenizer,
    select_model_class,
)
from conceptlab.modeling.lora import LoraLayout

# What `AutoProcessor` reads for a multimodal model, besides the tokenizer.
PROCESSOR_FILES = ("*processor_config.json", "audio_tokenizer_config.json", "chat_template.json")


class StackParts(NamedTuple):
    weights_directory: Path
    adapters: Sequence[Path]
    """In the layout of `LoraLayout`."""
    external_adapter: Path | None = None
    """PEFT applies it to the weights, below `adapters`."""


def split_stack(base: Path, stack: Sequence[Path], is_adapter: bool = False) -> StackParts:
    """`stack` may start with an external adapter or, unless `is_adapter`, with a full model."""
    if stack and not is_adapter and (stack[0] / FULL_WEIGHTS_FILE).is_file():
        return StackParts(stack[0], stack[1:])
    if stack and is_external_adapter(stack[0]):
        return StackParts(base, stack[1:], stack[0])
    return StackParts(base, stack)


def export_adapter(stack: Sequence[Path], output_directory: Path, base_name: str) -> None:
    """Write the sum of the adapters in `stack` as one adapter of the summed rank."""
    if (stack[0] / FULL_WEIGHTS_FILE).is_file():
        raise InputError("This model's full weights were trained; export it without --adapter.")
    configs = [LoraConfig.from_pretrained(str(directory)) for directory in stack]
    if is_external_adapter(stack[0]):
        if stack[1:]:
            raise InputError(
                "This model has a task adapter on top of an external one, and the two cannot be "
                "written as one adapter; export it without --adapter."
            )
        configs[0].base_model_name_or_path = base_name
        configs[0].save_pretrained(str(output_directory))
        shutil.copyfile(stack[0] / ADAPTER_WEIGHTS_FILE, output_directory / ADAPTER_WEIGHTS_FILE)
        return
    parts = [load_file(directory / ADAPTER_WEIGHTS_FILE) for directory in stack]
    scales = [config.lora_alpha / config.r for config in configs]
    concatenated = {
        name: torch.cat([part[name] for part in parts])
        if ".lora_A." in name
        else torch.cat([part[name] * scale for part, scale in zip(parts, scales, strict=True)], 1)
        for name in parts[0]
    }
    config = configs[-1]
    config.base_model_name_or_path = base_name
    config.r = config.lora_alpha = sum(each.r for each in configs)
    config.save_pretrained(str(output_directory))
    save_file(concatenated, output_directory / ADAPTER_WEIGHTS_FILE, metadata={"format": "pt"})


def export_merged(
    base: Path, quantization: str, stack: Sequence[Path], output_directory: Path
) -> None:
    """Write fp32 weights. An NF4 base keeps its rounded values, which the adapters were fit to."""
    directory, adapters, external_adapter = split_stack(base, stack)
    model = load_model(directory, quantization, "float32")
    if getattr(model, "is_quantized", False):
        raise InputError(f"The quantized weights in {directory} cannot be merged. Use --adapter.")
    if external_adapter:
        model = merge_external_adapter(model, external_adapter)
    layout = LoraLayout(model)
    for adapter in adapters:
        pairs = layout.pair_matrices(layout.to_matrices(read_adapter(layout, adapter)))
        for projection, (down, up) in zip(layout.projections, pairs, strict=True):
            weight = projection.module.weight
            (weight.T if isinstance(projection.module, Conv1D) else weight).addmm_(up, down.T)
    weights, config = model.state_dict(), AutoConfig.from_pretrained(directory)
    for each in (config, config.get_text_config(decoder=True)):
        vars(each).pop("quantization_config", None)
        if external_adapter:
            each.tie_word_embeddings = False
    with torch.device("meta"):
        exported = select_model_class(config).from_config(config)
    for name, layer in exported.named_modules():
        # Quantization replaces GPT-2's transposed layers with linear ones.
        if isinstance(layer, Conv1D) and not isinstance(model.get_submodule(name), Conv1D):
            weights[f"{name}.weight"] = weights[f"{name}.weight"].T.contiguous()
    exported.load_state_dict(weights, assign=True)
    exported.tie_weights()
    exported.save_pretrained(output_directory)
    if exported.config.get_text_config(decoder=True) is not exported.config:
        for path in (path for pattern in PROCESSOR_FILES for path in base.glob(pattern)):
            shutil.copyfile(path, output_directory / path.name)


def export_tokenizer(base: Path, output_directory: Path) -> None:
    """Write the tokenizer and the generation settings of `base`.

    Fine-tuning ends each answer with the tokenizer's EOS, so that is a stop token too.
    """
    tokenizer, path = load_tokenizer(base), base / GENERATION_CONFIG_NAME
    tokenizer.save_pretrained(output_directory)
    if path.is_file():
        settings = read_json(path)
    else:
        settings = GenerationConfig.from_model_config(
            AutoConfig.from_pretrained(base)
        ).to_diff_dict()
    stop_tokens = list_stop_tokens(settings.get("eos_token_id"), tokenizer)
    if stop_tokens:
        settings["eos_token_id"] = stop_tokens if stop_tokens[1:] else stop_tokens[0]
    write_json(output_directory / GENERATION_CONFIG_NAME, settings)
