"""Models of Llama-3-8B's width in fake tensors, and the activations that autograd saves."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from transformers import AutoConfig, AutoModelForCausalLM

from conceptlab.modeling.lora import LoraLayout

RANK = 32
LLAMA_3_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}


@contextmanager
def create_fake_model(model_type, layer_count, **options):
    """Yield a frozen bf16 model and its layout."""
    settings = LLAMA_3_8B | {"num_hidden_layers": layer_count} | options
    config = AutoConfig.for_model(model_type, **settings)
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        with patch.object(torch.Tensor, "repeat_interleave", lambda tensor, *_: tensor):
            layout = LoraLayout(model.requires_grad_(False).eval())  # that size depends on data
        yield model, layout


def count_saved_bytes(run, weights):
    """Return the bytes that `run` saves for its backward pass, besides a model's or a tensor's."""
    saved = {}

    def record_tensor(tensor):
        saved[tensor.untyped_storage()._cdata] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        run()
    for each in weights:
        for tensor in [each] if isinstance(each, torch.Tensor) else each.parameters():
            saved.pop(tensor.untyped_storage()._cdata, None)
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
