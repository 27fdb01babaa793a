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

from conceptlab.devices.selection import can_dequantize, select_device_and_dtype
from conceptlab.errors import InputError
from conceptlab.modeling.quantization import (
    DEQUANTIZED_METHODS,
    NF4_SINGLE,
    check_quantization,
    get_quantization_config,
    is_bitsandbytes,
)
from conceptlab.modeling.validation import check_loading_report


def load_tokenizer(directory: Path | str) -> Any:
    try:
        return AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            f"The tokenizer in {directory} cannot be loaded; expected a tokenizer.json or a "
            f"SentencePiece tokenizer.model. {error}"
        ) from None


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
    keep_quantized: bool = False,
) -> Any:
    """Return the frozen model in `directory`. Only safetensors weights are loaded."""
    device, dtype = select_device_and_dtype(dtype_name)
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    check_quantization(config.to_dict())
    saved_settings = get_quantization_config(config.to_dict())
    options = {}
    if saved_settings.get("quant_method") in DEQUANTIZED_METHODS:
        config.quantization_config = saved_settings | {"dequantize": True}
    elif quantization in ("nf4", NF4_SINGLE) and not saved_settings:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=quantization == "nf4",
            bnb_4bit_compute_dtype=dtype,
        )
    model, report = select_model_class(config).from_pretrained(
        directory,
        config=config,
        dtype=dtype,
        device_map={"": "cpu" if on_cpu else device},
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # on a GPU, these would be fetched from the hub, and jobs are offline
        ignore_mismatched_sizes=True,  # reported below, without a traceback
        output_loading_info=True,
        **options,
    )
    check_loading_report(directory, config.get_text_config(decoder=True).to_dict(), report)
    if (
        (options or is_bitsandbytes(saved_settings))
        and not keep_quantized
        and can_dequantize(model)
    ):
        # Otherwise every matmul dequantizes its weight again. On some CPUs, bitsandbytes would
        # also compute in bf16 and propagate no gradient.
        model = model.dequantize(dtype)
    # Greedy decoding, without the model's own penalties.
    model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    return model.requires_grad_(False).eval()


def list_stop_tokens(declared: int | list[int] | None, tokenizer: Any) -> list[int]:
    """Return `declared`, a generation config's `eos_token_id`, and then the tokenizer's EOS."""
    tokens = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return [token for token in dict.fromkeys(tokens) if token is not None]


def get_decoder(model: Any) -> Any:
    """Return the text backbone of `model`, without the head or a multimodal encoder."""
    decoder = model.get_decoder()
    if decoder is model or decoder is model.get_output_embeddings():
        return getattr(model, "model", model.base_model)
    return getattr(decoder, "base_model", decoder)
