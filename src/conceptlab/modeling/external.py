"""Adapters and full models that were trained outside the study. PEFT runs such an adapter."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.utils import ModulesToSaveWrapper
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from conceptlab.errors import InputError
from conceptlab.modeling.adapters import ADAPTER_WEIGHTS_FILE, FULL_WEIGHTS_FILE
from conceptlab.modeling.loading import load_tokenizer
from conceptlab.modeling.validation import list_weight_files

# One entry only: safetensors writes several in no fixed order, and equal weights need equal bytes.
EXTERNAL_METADATA = {"origin": "external"}
MERGE_TOLERANCE = 1e-3  # relative to the largest logit


def copy_adapter(directory: Path, output_directory: Path) -> None:
    """Copy the adapter in `directory`, with the metadata that `is_external_adapter` reads."""
    tensors = load_file(directory / ADAPTER_WEIGHTS_FILE)
    save_file(tensors, output_directory / ADAPTER_WEIGHTS_FILE, metadata=EXTERNAL_METADATA)
    shutil.copyfile(directory / "adapter_config.json", output_directory / "adapter_config.json")


def copy_full_model(directory: Path, output_directory: Path) -> None:
    """Copy the model in `directory` as one shard, since a rule's outputs are fixed."""
    shards = map(load_file, list_weight_files(directory))
    tensors = {name: tensor for shard in shards for name, tensor in shard.items()}
    save_file(tensors, output_directory / FULL_WEIGHTS_FILE, metadata={"format": "pt"})
    shutil.copyfile(directory / "config.json", output_directory / "config.json")


def is_external_adapter(directory: Path) -> bool:
    with safe_open(directory / ADAPTER_WEIGHTS_FILE, "pt") as file:
        return bool(file.metadata() == EXTERNAL_METADATA)


def check_same_tokenizer(directory: Path, base_directory: Path) -> None:
    """Raise unless both directories' tokenizers give every text the same tokens."""
    own, expected = map(_describe_tokenizer, (directory, base_directory))
    if names := [name for name in expected if own.get(name) != expected[name]]:
        raise InputError(
            f"The tokenizer in {directory} differs from the base model's in: {', '.join(names)}."
        )


def _describe_tokenizer(directory: Path) -> dict[str, Any]:
    tokenizer = load_tokenizer(directory)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    stages = json.loads(backend.to_str()) if backend else {}
    return {
        "vocabulary": tokenizer.get_vocab(),
        "start token": tokenizer.bos_token or tokenizer.eos_token,
        **{name: stages.get(name) for name in ("normalizer", "pre_tokenizer", "model")},
    }


def apply_external_adapter(model: Any, directory: Path, upcast: bool = True) -> Any:
    """Insert the frozen adapter's layers into `model`, and return PEFT's wrapper of it.

    This modifies `model`. With `upcast`, a 16-bit model's adapter is in fp32, PEFT's default.
    """
    try:
        wrapper = PeftModel.from_pretrained(
            model,
            str(directory),
            autocast_adapter_dtype=upcast,
            strict_adapter_check="error",
            torch_device="cpu",
        )
    except torch.OutOfMemoryError:
        raise
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:500]
        raise InputError(
            f"The adapter in {directory} does not fit the base model. PEFT reports: {cause}"
        ) from None
    for name, module in list(model.named_modules()):
        if isinstance(module, ModulesToSaveWrapper):  # so that its projections keep their names
            model.set_submodule(name, module.modules_to_save["default"])
    return wrapper.requires_grad_(False).eval()


@torch.no_grad()
def merge_external_adapter(model: Any, directory: Path) -> Any:
    """Return the fp32 `model` with the adapter merged into it, and with untied embeddings."""
    wrapper, tokens = apply_external_adapter(model, directory), torch.arange(2, 18)[None]
    expected = model(input_ids=tokens.to(model.device)).logits
    _untie_parameters(model)  # an update of the output layer must not reach the embeddings
    try:
        model = wrapper.merge_and_unload(safe_merge=True)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The adapter in {directory} cannot be merged: {error}") from None
    logits = model(input_ids=tokens.to(model.device)).logits
    if not (logits - expected).abs().max() <= MERGE_TOLERANCE * expected.abs().max():
        raise InputError(
            f"The adapter in {directory} cannot be merged: PEFT's merge changes logits."
        )
    return model


def _untie_parameters(model: Any) -> None:
    addresses = set()
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.data_ptr() in addresses:
                setattr(module, name, torch.nn.Parameter(weight.clone(), requires_grad=False))
            addresses.add(weight.data_ptr())
