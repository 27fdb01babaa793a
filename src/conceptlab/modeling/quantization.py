"""The quantized checkpoints that can be loaded and trained. This module loads no torch."""

from collections.abc import Mapping
from typing import Any

from conceptlab.errors import InputError

# Their kernels have no backward pass, so transformers dequantizes them while it loads.
DEQUANTIZED_METHODS = ("fp8", "mxfp8", "mxfp4")
SUPPORTED_METHODS = ("bitsandbytes", *DEQUANTIZED_METHODS)
QUANTIZATION_REMEDY = "Use the unquantized checkpoint, with `quantization: nf4` to save memory."
# The `quantization` of stored adapters that were trained on NF4 without double quantization.
NF4_SINGLE = "nf4_single"


def get_trained_quantization(provenance: Mapping[str, Any]) -> str:
    """Return the quantization of the base that the model of `provenance` was trained on."""
    name = str(provenance["settings"].get("quantization", "none"))
    return NF4_SINGLE if name == "nf4" and not provenance.get("double_quantization") else name


def get_quantization_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `quantization_config` of a model's `config.json`, or an empty mapping."""
    text_config = config.get("text_config") or {}
    return dict(config.get("quantization_config") or text_config.get("quantization_config") or {})


def check_quantization(config: Mapping[str, Any]) -> None:
    """Raise if `config` declares a quantization method that cannot be loaded and trained."""
    settings = get_quantization_config(config)
    if settings and not is_bitsandbytes(settings):
        method = settings.get("quant_method")
        if method not in SUPPORTED_METHODS:
            raise InputError(
                f"The model's quantization_config has quant_method={method!r}; expected one of "
                f"{SUPPORTED_METHODS}. {QUANTIZATION_REMEDY}"
            )


def is_bitsandbytes(settings: Mapping[str, Any]) -> bool:
    """Return whether a `quantization_config` is that of bitsandbytes, as transformers decides."""
    return bool(settings.get("load_in_4bit") or settings.get("load_in_8bit"))
