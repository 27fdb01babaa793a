"""Whole tasks of lm-evaluation-harness, with our scorer and with its own `hf` model."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from lm_eval.models.huggingface import HFLM

from benchmarks import baselines, inputs
from benchmarks.harness import Comparison, Work
from conceptlab.integrations.harness import ScorerLM, create_task_manager, evaluate_task
from conceptlab.scoring.scorer import Scorer

# For each task: its documents, and their text. Each choice has several tokens.
TASKS = {
    "snli": (24, "Premise: {{premise}}\nHypothesis: {{hypothesis}}\nAnswer:"),
    "logical_fallacy": (8, "Text: {{source_article}}\nFallacy:"),
}
SNLI_CHOICES = ["It follows.", "It may be true.", "It is a contradiction.", "There is no label."]


def compare_multiple_choice(args: Namespace) -> Iterator[Comparison]:
    encoder, catalog = inputs.load_encoder(args.model), inputs.load_cpu_study().catalog

    def create_ours() -> Any:
        return ScorerLM(Scorer(inputs.load_warm_model(args.model)), encoder)

    def create_baseline() -> Any:
        model = inputs.warm_up(baselines.load_model(args.model))
        return HFLM(model, tokenizer=encoder.tokenizer, batch_size=args.baseline_batch or 16)

    def prepare_side(create_model: Any, path: Path, limit: int) -> Work:
        model, manager = create_model(), create_task_manager(path.stem, [path])
        manager.load([path.stem])  # fills the cache of `datasets`
        return lambda: [*evaluate_task(model, path.stem, manager, limit=limit)[1].correct]

    with tempfile.TemporaryDirectory() as directory:
        for name, (count, text) in TASKS.items():
            entry, path = catalog.tasks[name], Path(directory, f"{name}.yaml")
            choices = SNLI_CHOICES if name == "snli" else entry.labels
            definition = {
                "task": name,
                "dataset_path": "json",
                "dataset_kwargs": {"data_files": {"test": str(args.data / entry.files["test"])}},
                "test_split": "test",
                "output_type": "multiple_choice",
                "doc_to_text": text,
                "doc_to_choice": choices,
                "doc_to_target": "{{label % 4}}" if name == "snli" else entry.label_column,
            }
            path.write_text(yaml.safe_dump(definition))
            limit = count * args.scale
            yield Comparison(
                "Multiple choice",
                f"{limit} of `{name}`, {len(choices)} choices",
                "The harness's `hf` model",
                partial(prepare_side, create_ours, path, limit),
                partial(prepare_side, create_baseline, path, limit),
            )
