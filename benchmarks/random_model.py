"""Random Llama models: `python -m benchmarks.random_model TOKENIZER OUTPUT [--tiny]`."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from conceptlab.devices.selection import select_device_and_dtype

TINY = {
    "vocab_size": 2048,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA_3_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


def save_random_model(directory: Path, shape: dict[str, int], tokenizer: Any) -> None:
    tokenizer.save_pretrained(directory)
    config = LlamaConfig(
        **shape | {"vocab_size": max(shape["vocab_size"], len(tokenizer))},
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=8192,
    )
    device, dtype = select_device_and_dtype()
    torch.manual_seed(0)
    with device:
        AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(directory)


if __name__ == "__main__":
    save_random_model(
        Path(sys.argv[2]),
        TINY if "--tiny" in sys.argv else LLAMA_3_8B,
        AutoTokenizer.from_pretrained(sys.argv[1]),
    )
