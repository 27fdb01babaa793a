"""The baseline side of `benchmarks.gpu`: TRL or Unsloth on a sample of each job.

Each phase runs once untimed, so that kernel compilation is not multiplied when the sample is
scaled up. Nothing here imports conceptlab.
"""

import sys
import time

START_TIME = time.perf_counter()
if "--unsloth" in sys.argv:
    import unsloth  # it patches the other libraries as they are imported

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, TrainerCallback

from benchmarks import baselines

INFERENCE_BATCH_SIZE = 64
MAX_TRAINING_BATCH_SIZE = 32
WARM_UP_STEPS = 2


def read_clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure(function: Callable[..., Any], *args: Any) -> float:
    start = read_clock()
    function(*args)
    return read_clock() - start


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.times.append(read_clock())


def run_job(model: Any, tokenizer: Any, job: dict[str, Any], is_unsloth: bool) -> dict[str, float]:
    sample = job["baseline"]
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.zero_()
    if is_unsloth:
        unsloth.FastLanguageModel.for_training(model, use_gradient_checkpointing=False)
    # The trainer cuts the rows into steps of equal size, so steps of unequal size are regrouped.
    size = min(len(sample["steps"][0]), MAX_TRAINING_BATCH_SIZE)
    rows = [row for step in sample["steps"] for row in sorted(step, key=lambda row: len(row[0]))]
    steps = [rows[first : first + size] for first in range(0, len(rows) - size + 1, size)]
    warm_up = steps[:1] * WARM_UP_STEPS
    trainer = baselines.create_trainer(
        model, tokenizer, warm_up + steps, sample["validation"], job["config"], size
    )
    trainer.args.eval_strategy, trainer.args.per_device_eval_batch_size = "no", 32
    trainer.remove_callback(baselines.PrinterCallback)
    trainer.add_callback(clock := StepClock())
    trainer.train()
    step_seconds = (clock.times[-1] - clock.times[WARM_UP_STEPS - 1]) / len(steps)
    seconds = {"train": step_seconds * len(rows) / size, "test": 0.0}
    trainer.evaluate(trainer.eval_dataset.select(range(2)))
    seconds["validate"] = measure(trainer.evaluate)
    if sample["test"]:
        if is_unsloth:
            unsloth.FastLanguageModel.for_inference(model)
        # A random model does not stop by itself: it gets the tokens of the longest label and EOS.
        options = sample["limit"], INFERENCE_BATCH_SIZE
        baselines.generate_answers(model.eval(), tokenizer, sample["test"][:2], *options)
        seconds["test"] = measure(
            baselines.generate_answers, model, tokenizer, sample["test"], *options
        )
    scaled = {phase: value * sample["scale"].get(phase, 1) for phase, value in seconds.items()}
    return scaled | {"first_loss": trainer.state.log_history[0]["loss"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unsloth", action="store_true")
    for name in ("workload", "model", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("only", nargs="*")
    args = parser.parse_args()
    if args.unsloth:
        model, tokenizer = unsloth.FastLanguageModel.from_pretrained(
            str(args.model), load_in_4bit=True
        )
        model = unsloth.FastLanguageModel.get_peft_model(
            model, 16, baselines.PROJECTIONS, lora_alpha=16, use_gradient_checkpointing=False
        )
    else:
        model = baselines.add_lora(baselines.load_model(str(args.model), torch.cuda.is_available()))
        tokenizer = AutoTokenizer.from_pretrained(args.model)
    result: dict[str, Any] = {"start_up": read_clock() - START_TIME, "jobs": {}}
    jobs = json.loads((args.workload / "jobs.json").read_text())
    for name in args.only or jobs:
        result["jobs"][name] = run_job(model, tokenizer, jobs[name], args.unsloth)
        print(
            name,
            json.dumps(result["jobs"][name]),
            f"at {read_clock() - START_TIME:.0f} s",
            flush=True,
        )
    result["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
    args.output.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
