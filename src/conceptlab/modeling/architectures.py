"""What a model's `config.json` says, without loading the model or torch."""

from collections.abc import Mapping
from typing import Any

from conceptlab.errors import InputError


def check_causal(config: Mapping[str, Any]) -> None:
    """Raise if `config` declares bidirectional attention or an encoder."""
    text_config = config.get("text_config") or config
    is_bidirectional = text_config.get("use_bidirectional_attention") in (True, "all")
    if is_bidirectional or text_config.get("is_causal") is False:
        raise InputError(
            f"model_type={config.get('model_type')!r} is configured with bidirectional "
            "attention; a causal language model is required."
        )


def estimate_size_billions(config: Mapping[str, Any]) -> float:
    """Estimate the parameter count in billions, for planning before the weights are present."""
    config = config.get("text_config") or config
    width = config.get("hidden_size") or config.get("n_embd") or 0
    layers = config.get("num_hidden_layers") or config.get("n_layer") or 0
    inner = config.get("intermediate_size")
    inner = inner if isinstance(inner, int) else 4 * width
    if experts := config.get("num_local_experts") or config.get("num_experts"):
        inner = experts * (config.get("moe_intermediate_size") or inner)
    return width * (layers * 3 * (width + inner) + config.get("vocab_size", 0)) / 1e9
