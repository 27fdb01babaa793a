"""Adapters as PEFT saves them."""

import peft
import torch

from conceptlab.modeling.loading import load_model


def save_peft_adapter(base_directory, output_directory, seed=0, **options):
    """Every trainable weight is perturbed, since a fresh adapter changes no score."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=8, **options)
    model = peft.get_peft_model(load_model(base_directory), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(output_directory)
