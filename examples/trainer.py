"""Train a LoRA with the concept loss: python trainer.py MODEL DATA OUTPUT [options]

DATA is a directory from `conceptlab annotate`, or a text or JSONL file, which gets WordNet's sets
here. The options are those of `TrainingArguments`. The script also runs under `torchrun`.
"""

import math
import sys
from pathlib import Path

import datasets
import peft
import transformers

import conceptlab

MAX_EVALUATED_ROWS = 64


def train_adapter(model: str, data: Path, output_directory: str, options: list[str]) -> None:
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    parser.set_defaults(output_dir=output_directory, num_train_epochs=1, learning_rate=2e-4)
    [args] = parser.parse_args_into_dataclasses(options)
    with args.main_process_first():  # the other ranks then read the cache
        if data.is_dir():
            dataset = datasets.load_dataset(str(data), split="train")
        else:
            file_format = "text" if data.suffix == ".txt" else "json"
            dataset = datasets.load_dataset(file_format, data_files=str(data), split="train")
            dataset = conceptlab.annotate(dataset, "wordnet")
        held_out_count = min(MAX_EVALUATED_ROWS, math.ceil(len(dataset) / 10))
        splits = dataset.train_test_split(test_size=held_out_count, seed=args.seed)
    trainer = conceptlab.ConceptTrainer(
        model,
        args,
        train_dataset=splits["train"],
        eval_dataset=splits["test"],
        objective="concept_loss",
        objective_settings={"concept_weight": 0.4},
        peft_config=peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"),
    )
    trainer.train()
    trainer.save_model()
    trainer.evaluate()


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    train_adapter(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
