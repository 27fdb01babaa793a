"""A rank of `torchrun`: `python -m helpers.concept_trainer_ranks DIRECTORY` runs every case."""

import sys
from pathlib import Path
from unittest import mock

import datasets
import torch
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType

from conceptlab.scoring import lm_head
from helpers.concept_trainer import (
    build_kl_terms,
    create_arguments,
    create_model,
    create_rows,
    create_trainer,
    run_steps,
)
from helpers.model_fixtures import VOCABULARY_SIZE, train_tokenizer

# FSDP2 cannot resume an optimizer without state. This epsilon keeps rounding errors small.
ADAMW = {"optim": "adamw_torch", "adam_epsilon": 0.1}
# Each has the options of the model, of the arguments and of the trainer.
CASES = {
    "adapter": ({}, {"activation_checkpointing": True, **ADAMW}, {"token_budget": 100}),
    "tied": ({"has_adapter": False, "tie_word_embeddings": True}, {}, {"token_budget": 100}),
    "untied": ({"has_adapter": False}, {}, {"objective": build_kl_terms}),
}


def run_case(directory, tokenizer, name, world_size=1, resume_from_checkpoint=None, **options):
    """Two steps of four rows. The ranks differ in their passes, and in their evaluated rows."""
    model_options, arguments, trainer_options = CASES[name]
    arguments = create_arguments(
        directory,
        per_device_train_batch_size=4 // world_size // (1 + (name == "untied")),
        gradient_accumulation_steps=1 + (name == "untied"),
        per_device_eval_batch_size=1,
        max_steps=2,
        save_strategy="steps",
        save_steps=1,
        **arguments | options,
    )
    rows, model = create_rows("text"), create_model(**model_options)
    trainer = create_trainer(model, tokenizer, rows, arguments, **trainer_options)
    steps = run_steps(trainer, resume_from_checkpoint=resume_from_checkpoint)
    assert trainer.accelerator.is_fsdp2 == ("fsdp" in options)
    metrics = trainer.evaluate(datasets.Dataset.from_list(rows[:3]))
    return {
        "steps": steps,
        "metrics": [metrics["eval_loss"], metrics["eval_ntp_loss"]],
        "wrapper": type(trainer.model_wrapped).__name__,
    }


def initialize_with_fsdp(state, *arguments, initialize=AcceleratorState.__init__, **options):
    """Accelerate selects FSDP on accelerators only, although it runs on the CPU."""
    initialize(state, *arguments, **options)
    if plugin := options.get("fsdp_plugin"):
        state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, plugin
        PartialState._shared_state["distributed_type"] = DistributedType.FSDP


def main(directory):
    tokenizer = train_tokenizer()
    lm_head.MAX_CHUNK_LOGITS["cpu"] = 32 * VOCABULARY_SIZE  # so the ranks differ in their chunks
    results = {f"ddp-{name}": run_case(directory / "ddp", tokenizer, name, 2) for name in CASES}
    with (
        mock.patch.object(AcceleratorState, "__init__", initialize_with_fsdp),
        mock.patch.object(torch._C, "_get_accelerator", lambda: torch.device("cpu")),
    ):
        for name in CASES:
            options = {"fsdp": True, "fsdp_config": {"activation_checkpointing": name == "tied"}}
            results[f"fsdp-{name}"] = run_case(directory / name, tokenizer, name, 2, **options)
        checkpoint = str(directory / "adapter" / "checkpoint-1")
        results["fsdp-resumed"] = run_case(
            directory / "resumed", tokenizer, "adapter", 2, checkpoint, fsdp=True
        )
    if torch.distributed.get_rank() == 0:
        torch.save(results, directory / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
