"""The stock stack at its best settings. Nothing here imports conceptlab.

As a script, it is one TRL job: `python -m benchmarks.baselines JOB.json` writes JOB.out.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, PrinterCallback
from trl import SFTConfig, SFTTrainer

Row = tuple[Sequence[int], int]
"""Tokens, and the index of the first that is scored."""
# Unsloth needs an older TRL, whose name for this option differs.
CHECKPOINTING_OPTION = next(
    name
    for name in ("activation_checkpointing", "gradient_checkpointing")
    if hasattr(SFTConfig, name)
)
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def load_model(directory: str, nf4: bool = False) -> Any:
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    nf4_config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_use_double_quant=True,
    )
    return AutoModelForCausalLM.from_pretrained(
        directory,
        dtype=dtype,
        device_map={"": "cuda" if torch.cuda.is_available() else "cpu"},
        **({"quantization_config": nf4_config} if nf4 else {}),
    )


def add_lora(model: Any, seed: int = 0) -> Any:
    torch.manual_seed(seed)
    config = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=16, target_modules=PROJECTIONS)
    return get_peft_model(model, config)


def batch_by_length(rows: Sequence[Sequence[int]], batch_size: int) -> Iterator[list[int]]:
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    return (order[first : first + batch_size] for first in range(0, len(order), batch_size))


def pad_rows(rows: Sequence[Sequence[float]], model: Any, side: str = "right") -> torch.Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, True, padding_side=side).to(model.device)


def compute_weighted_log_probs(
    model: Any, rows: Sequence[Sequence[int]], weights: Sequence[Sequence[float]]
) -> torch.Tensor:
    """One padded batch. Padding is on the right, so it needs no mask, and logits are made only
    in the columns where something is scored."""
    ids, weight = pad_rows(rows, model), pad_rows(weights, model)[:, 1:]
    columns = weight.any(0).nonzero()[:, 0]
    logits = model(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=columns).logits
    targets = ids[:, 1:][:, columns]
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten(), reduction="none"
    )
    return -(losses.view_as(targets) * weight[:, columns]).sum(1)


@torch.inference_mode()
def score_rows(model: Any, rows: Sequence[Row], batch_size: int) -> list[float]:
    scores = torch.zeros(len(rows))
    for batch in batch_by_length([tokens for tokens, _ in rows], batch_size):
        selected = [rows[index] for index in batch]
        weights = [[0.0] * start + [1.0] * (len(tokens) - start) for tokens, start in selected]
        scores[batch] = compute_weighted_log_probs(
            model, [tokens for tokens, _ in selected], weights
        ).cpu()
    return scores.tolist()


def create_trainer(
    model: Any,
    tokenizer: Any,
    steps: Sequence[Sequence[Row]],
    validation: Sequence[Row],
    settings: dict[str, Any],
    batch_size: int,
) -> SFTTrainer:
    """For these steps' rows, grouped by length."""

    def create_dataset(groups: Sequence[Sequence[Row]]) -> Dataset:
        rows = (row for group in groups for row in sorted(group, key=lambda row: len(row[0])))
        return Dataset.from_list(
            [{"input_ids": ids, "labels": [-100] * start + [*ids[start:]]} for ids, start in rows]
        )

    disable_progress_bars()
    tokenizer.pad_token = tokenizer.eos_token
    config = SFTConfig(
        output_dir=tempfile.gettempdir(),
        max_steps=len(steps),
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
        gradient_accumulation_steps=-(-len(steps[0]) // batch_size),
        train_sampling_strategy="sequential",
        learning_rate=settings["learning_rate"],
        lr_scheduler_type=settings["schedule"],
        optim={"adamw": "adamw_torch_fused"}.get(settings["optimizer"], "adamw_8bit"),
        eval_strategy="steps",
        eval_steps=min(settings["validate_every"], len(steps)),
        save_strategy="no",
        logging_steps=1,
        **{CHECKPOINTING_OPTION: False},
        bf16=torch.cuda.is_available(),
        use_cpu=not torch.cuda.is_available(),
        dataset_kwargs={"skip_prepare_dataset": True},
        disable_tqdm=True,
        report_to=[],
    )
    return SFTTrainer(
        model,
        config,
        train_dataset=create_dataset(steps),
        eval_dataset=create_dataset([validation]),
        processing_class=tokenizer,
    )


def train(trainer: SFTTrainer) -> list[float]:
    """Each step's loss, then the last validation's."""
    trainer.remove_callback(PrinterCallback)
    predict, batches = trainer.prediction_step, []

    # Its own validation loss weighs batches by their rows, and ours by their tokens.
    def record_prediction(model: Any, batch: Any, *arguments: Any, **options: Any) -> Any:
        tokens = (batch["labels"] != -100).sum()
        result = predict(model, batch, *arguments, **options)
        batches.append(torch.stack([result[0] * tokens, tokens]))
        return result

    trainer.prediction_step = record_prediction
    trainer.train()
    loss, tokens = sum(batches[-len(trainer.get_eval_dataloader()) :]).tolist()
    return [
        *(entry["loss"] for entry in trainer.state.log_history if "loss" in entry),
        loss / tokens,
    ]


@torch.inference_mode()
def generate_answers(
    model: Any, tokenizer: Any, prompts: Sequence[Sequence[int]], limit: int, batch_size: int
) -> list[str]:
    found = {}
    for batch in batch_by_length(prompts, batch_size):
        ids = pad_rows([prompts[index] for index in batch], model, "left")
        output = model.generate(
            input_ids=ids,
            attention_mask=pad_rows([[1] * len(prompts[index]) for index in batch], model, "left"),
            max_new_tokens=limit,
            do_sample=False,
            use_cache=True,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.eos_token_id,
        )
        texts = tokenizer.batch_decode(output[:, ids.shape[1] :], skip_special_tokens=True)
        found.update(zip(batch, texts, strict=True))
    return [found[index].lstrip().partition("\n")[0].strip() for index in range(len(prompts))]


def prepare_fine_tuning(model: Any, tokenizer: Any, job: dict[str, Any]) -> Callable[[], Any]:
    """The work, with its trainer already set up. It returns the losses and the test's answers."""
    training = job["steps"], job["validation"], job["settings"], job["training_batch"]
    trainer = create_trainer(model, tokenizer, *training)

    def work() -> tuple[list[float], list[str]]:
        losses = train(trainer)
        tuned = model.merge_and_unload().eval()
        return losses, generate_answers(
            tuned, tokenizer, job["test"], job["limit"], job["test_batch"]
        )

    return work


def main(path: Path) -> None:
    job = json.loads(path.read_text())
    model = add_lora(load_model(job["model"]), job["seed"])
    result = prepare_fine_tuning(model, AutoTokenizer.from_pretrained(job["model"]), job)()
    path.with_suffix(".out").write_text(json.dumps([result]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
