"""Write the inputs of `benchmarks.gpu`: our side's texts, and the same rows as tokens."""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import inputs
from benchmarks.fine_tuning import TASKS, load_task
from benchmarks.post_training import list_spans
from conceptlab.config.data import Sentences, TaskRows
from conceptlab.config.training import FineTuning, PostTraining, Variant
from conceptlab.downstream.prompts import PromptTemplate
from conceptlab.training.examples import build_examples
from conceptlab.training.trainer import create_epoch_batches

OBJECTIVES = ("ntp", "augment", "concept_loss")
TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
# The baselines run a sample of each job, which keeps the command under ten minutes.
BASELINE_STEPS, BASELINE_VALIDATION_ROWS, BASELINE_TEST_ROWS = 10, 64, 256
BASELINE_POST_TRAINING_ROWS = 512
POST_TRAINING_SENTENCES = 160


def describe_task(args: argparse.Namespace, name: str) -> dict[str, Any]:
    """A job of the full study's size. Training rows that no step draws fill up the test rows."""
    task, entry = load_task(args, name), inputs.load_cpu_study().catalog.tasks[name]
    config, training = task.settings, task.get_split("train")
    used = training.head(config.steps * config.batch_size)
    test = pd.concat([task.get_split("test"), training.drop(used.index).assign(split="test")])
    test = test.head(TaskRows().test * args.scale // 100)
    task = task._replace(rows=pd.concat([used, task.get_split("validation"), test]))
    tokens = task.describe_job("")
    template = PromptTemplate(
        entry.instruction, entry.columns, entry.labels, TaskRows().max_column_tokens
    )
    test_sample = tokens["test"][:: max(1, len(test) // BASELINE_TEST_ROWS)][:BASELINE_TEST_ROWS]
    return {
        "config": config.model_dump(),
        "template": asdict(template),
        "rows": task.rows[["texts", "label", "split"]].to_dict("list"),
        "scale": {"test": TaskRows().test / len(test)},
        "baseline": {
            "steps": tokens["steps"][:BASELINE_STEPS],
            "validation": tokens["validation"][:BASELINE_VALIDATION_ROWS],
            "test": test_sample,
            "limit": task.prompt_encoder.max_label_tokens + 1,
            "scale": {
                "train": compute_token_ratio(
                    flatten(tokens["steps"]), flatten(tokens["steps"][:BASELINE_STEPS])
                ),
                "validate": math.ceil(config.steps / FineTuning().validate_every)
                * compute_token_ratio(
                    tokens["validation"], tokens["validation"][:BASELINE_VALIDATION_ROWS]
                ),
                "test": TaskRows().test / len(test_sample),
            },
        },
    }


def flatten(steps: list[Any]) -> list[Any]:
    return [span for step in steps for span in step]


def compute_token_ratio(spans: list[Any], sample: list[Any]) -> float:
    return inputs.count_tokens(spans) / inputs.count_tokens(sample)


def describe_objective(args: argparse.Namespace, objective: str) -> dict[str, Any]:
    """One epoch on a sample of all domains, which is scaled to the full study's job."""
    count = max(16, POST_TRAINING_SENTENCES * args.scale // 100)
    domains = ("youtube", "arxiv", "news")
    sentences = [
        s for domain in domains for s in inputs.sample_sentences(args, domain, count // 3 + 1)
    ]
    sentences = sentences[:count]
    config, full = PostTraining(epochs=1), PostTraining()
    examples = build_examples(
        inputs.load_encoder(TOKENIZER), sentences, Variant(objective=objective)
    )
    steps = [list_spans(batch) for batch in create_epoch_batches(examples, config.batch_size, 1, 0)]
    steps = [list(dict.fromkeys(step)) for step in steps]
    sample = steps[: max(1, BASELINE_POST_TRAINING_ROWS // len(steps[0]))]
    step_count = full.epochs * math.ceil(Sentences().train / full.batch_size)
    scale = {
        "train": full.epochs * Sentences().train / count,
        "validate": math.ceil(step_count / full.validate_every) * Sentences().validation / count,
    }
    ratio = compute_token_ratio(flatten(steps), flatten(sample))
    return {
        "config": config.model_dump(),
        "sentences": sentences,
        "scale": {**scale, "encode": (Sentences().train + Sentences().validation) / count},
        "baseline": {
            "steps": sample,
            "validation": flatten(sample),
            "test": [],
            "scale": {phase: factor * ratio for phase, factor in scale.items()},
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    args.model, args.seed, args.scale = TOKENIZER, 1, 2 if args.tiny else 100
    jobs = {name: describe_task(args, name) for name in TASKS}
    jobs |= {name: describe_objective(args, name) for name in OBJECTIVES}
    inputs.load_encoder(TOKENIZER).tokenizer.save_pretrained(args.output_directory)
    (args.output_directory / "jobs.json").write_text(json.dumps(jobs))


if __name__ == "__main__":
    main()
