"""Tiny random models, tokenizers and adapters."""

from pathlib import Path

import peft
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from conceptlab.modeling.lora import find_projections

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
VOCABULARY_SIZE = 600
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the papers' data is not here")


def read_example_lines(name):
    return (ROOT / "examples" / "corpora" / f"{name}.txt").read_text().splitlines()


def train_tokenizer(split_words=True):
    """Without `split_words`, tokens merge across spaces, which no boundary may rely on."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=split_words
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        read_example_lines("comments") + read_example_lines("science"), trainer
    )
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    fast.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    return fast


def create_tiny_model(model_type="llama", seed=0, **options):
    """Weights are large, so that a wrong mask or position moves the scores."""
    settings = {
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    if model_type != "gpt2":
        settings["intermediate_size"] = 64
    if model_type not in ("gpt2", "gpt_neox"):
        settings |= {"num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **settings | options)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save_model(directory, tokenizer, **options):
    create_tiny_model(**options).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def randomize_adapters(model):
    """A fresh LoRA is zero, and would hide faults."""
    for name, weight in model.named_parameters():
        if "lora_B" in name and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.05)
    return model


WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURE_OPTIONS = {
    "cohere": {"logit_scale": 0.3},
    "gemma2": {**WINDOWS, "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {**WINDOWS, "final_logit_softcapping": 2.0},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.4, "embedding_multiplier": 2.0},
    "mistral": {"sliding_window": 5},
    "phi3": {"sliding_window": 5},
    "qwen2": {**WINDOWS, "use_sliding_window": True},
    "qwen3": {**WINDOWS, "use_sliding_window": True},
}


def add_peft_lora(model, config, seed):
    """Return `model` with a PEFT adapter on the projections that conceptlab adapts."""
    torch.manual_seed(seed)
    names = [projection.name for projection in find_projections(model)]
    options = {"r": config.rank, "lora_alpha": config.alpha, "target_modules": names}
    is_transposed = model.config.model_type == "gpt2"
    return peft.get_peft_model(
        model, peft.LoraConfig(**options, fan_in_fan_out=is_transposed)
    ).eval()


def create_random_adapter(layout, config, seed):
    """Return a trainable adapter whose B is not zero."""
    adapter = layout.create_adapter(config, seed)
    generator = torch.Generator().manual_seed(seed)
    for matrix in layout.split_weights(adapter.weights.detach())[1::2]:
        matrix.copy_(0.05 * torch.randn(matrix.shape, generator=generator))
    return adapter


def load_peft_stack(model, directories):
    """Return `model` with the adapters in `directories` applied by PEFT. The last is trainable."""
    names = [f"adapter{index}" for index in range(len(directories))]
    model = peft.PeftModel.from_pretrained(model, directories[0], names[0])
    for name, directory in zip(names[1:], directories[1:], strict=True):
        model.load_adapter(directory, name)
    model.base_model.set_adapter(names)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(f".{names[-1]}." in name)
    return model.eval()
