"""Loading of base models and tokenizers."""

from pathlib import Path
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
    GenerationConfig,
)

from conceptlab.errors import InputError
from conceptlab.runtime.devices import can_dequantize, select_device_and_dtype


def load_tokenizer(directory: Path | str) -> Any:
    return AutoTokenizer.from_pretrained(directory, trust_remote_code=False)


def select_model_class(config: Any) -> Any:
    """Return the auto class that loads `config` with a language-model head."""
    if not config.is_encoder_decoder:
        if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
            return AutoModelForCausalLM
        if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return AutoModelForImageTextToText
    raise InputError(f"model_type={config.model_type!r} is not a causal language model.")


def load_model(
    directory: Path | str,
    quantization: str = "none",
    dtype_name: str | None = None,
    on_cpu: bool = False,
) -> Any:
    """Return the frozen model in `directory`. Only safetensors weights are loaded."""
    device, dtype = select_device_and_dtype(dtype_name)
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    saved_quantization = getattr(config, "quantization_config", None) or {}
    options = {}
    if quantization == "nf4" and not saved_quantization:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    model, report = select_model_class(config).from_pretrained(
        directory,
        dtype=dtype,
        device_map={"": "cpu" if on_cpu else device},
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # on a GPU, these would be fetched from the hub, and jobs are offline
        output_loading_info=True,
        **options,
    )
    if report["missing_keys"]:
        missing = ", ".join(sorted(report["missing_keys"])[:3])
        raise InputError(f"The model in {directory} lacks weights, such as {missing}.")
    is_bitsandbytes = options or saved_quantization.get("quant_method") == "bitsandbytes"
    if is_bitsandbytes and can_dequantize(model):
        # Otherwise every matmul dequantizes its weight again. On some CPUs, bitsandbytes would
        # also compute in bf16 and propagate no gradient.
        model = model.dequantize(dtype)
    model.generation_config = GenerationConfig()  # greedy, without the model's own penalties
    return model.requires_grad_(False).eval()


def get_decoder(model: Any) -> Any:
    """Return the text backbone of `model`, without the head or a multimodal encoder."""
    decoder = model.get_decoder()
    if decoder is model or decoder is model.get_output_embeddings():
        return getattr(model, "model", model.base_model)
    return getattr(decoder, "base_model", decoder)
