"""Fine-tuning, validating and testing one model. At `--scale 100`, it is the full study's job."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import baselines, inputs
from benchmarks.harness import Comparison, Work, run_in_child
from benchmarks.post_training import build_unweighted_examples, list_losses
from conceptlab.components.spans import Span
from conceptlab.config.data import TaskRows
from conceptlab.config.training import FineTuning, Model
from conceptlab.data.hub import resolve_model_directory
from conceptlab.downstream.classification import EXTRA_ANSWER_TOKENS, classify
from conceptlab.downstream.fine_tuning import fine_tune
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.files import hash_json
from conceptlab.modeling.adapters import write_adapter
from conceptlab.modeling.export import export_merged
from conceptlab.training.trainer import Trainer, sample_batch_indices

TASKS = [
    "snli",
    "glue",
    "empathetic_dialogues",
    "hate_speech",
    "spam",
    "politifact",
    "logical_fallacy",
    "amazon_polarity",
]
FULL = FineTuning()
PRETUNING = FineTuning(steps=12, learning_rate=1.5e-3, optimizer="adamw")


class Task(NamedTuple):
    prompt_encoder: PromptEncoder
    rows: pd.DataFrame
    settings: FineTuning

    def encode_rows(self, rows: pd.DataFrame) -> list[Span]:
        prompts = self.prompt_encoder.encode_prompts([*map(list, rows.texts)])
        return [*map(self.prompt_encoder.build_response_span, prompts, rows.label, strict=True)]

    def get_split(self, split: str) -> pd.DataFrame:
        return self.rows[self.rows.split == split]

    def encode_steps(self, seed: int = 0) -> list[list[Span]]:
        rows, settings = self.get_split("train"), self.settings
        order = sample_batch_indices(len(rows), settings.batch_size, settings.steps, seed)
        return [self.encode_rows(rows.iloc[batch]) for batch in order]

    def compute_token_ratio(self) -> float:
        """A trained token counts twice, for its backward pass."""
        groups = [
            *self.encode_steps() * 2,
            *(self.encode_rows(self.get_split(s)) for s in ("validation", "test")),
        ]
        return sum(map(inputs.count_tokens, groups)) / sum(map(inputs.count_nodes, groups))

    def describe_job(self, model: str, seed: int = 0, batch: int | None = None) -> dict[str, Any]:
        return {
            "model": model,
            "seed": seed,
            "steps": self.encode_steps(seed),
            "validation": self.encode_rows(self.get_split("validation")),
            "test": self.prompt_encoder.encode_prompts([*map(list, self.get_split("test").texts)]),
            "limit": self.prompt_encoder.max_label_tokens + EXTRA_ANSWER_TOKENS,
            "settings": self.settings.model_dump(),
            "training_batch": batch or 2,
            "test_batch": 2 * (batch or 2),
        }


def get_row_counts(scale: int) -> dict[str, int]:
    """`scale` hundredths of the rows that the full study validates and tests on."""
    validated = TaskRows().validation * min(scale, FULL.validate_every) // FULL.validate_every
    return {"validation": validated, "test": TaskRows().test * scale // FULL.steps}


def load_task(
    args: Namespace, name: str, column_tokens: int = TaskRows().max_column_tokens
) -> Task:
    entry = inputs.load_cpu_study().catalog.tasks[name]
    template = PromptTemplate(entry.instruction, entry.columns, entry.labels, column_tokens)
    return Task(
        PromptEncoder(inputs.load_encoder(args.model), template),
        inputs.read_labelled_rows(args, entry, **get_row_counts(args.scale)),
        FineTuning(steps=args.scale),
    )


def get_pretuned_model(args: Namespace) -> str:
    """A model that already answers with a label and EOS, as one does after all 100 steps.
    Otherwise both sides would spend a short job on generating nonsense."""
    directory = Path("results/benchmarks", hash_json([args.model, PRETUNING.model_dump()])[:12])

    def pretune() -> None:
        tasks = [load_task(args, name, 8) for name in TASKS]
        spans = [task.encode_rows(task.get_split("train").tail(PRETUNING.steps)) for task in tasks]
        batches = [build_unweighted_examples(step) for step in zip(*spans, strict=True)]
        base, adapter = inputs.load_trainable(args.model, PRETUNING.lora)
        Trainer(base.create_scorer([], adapter), batches, batches[0][:1], PRETUNING).train()
        write_adapter(base.layout, adapter, directory / "adapter", args.model)
        source = resolve_model_directory(Model(name=args.model))
        export_merged(source, "none", [directory / "adapter"], directory)
        tasks[0].prompt_encoder.encoder.tokenizer.save_pretrained(directory)

    if not (directory / "tokenizer.json").exists():
        run_in_child(pretune)
    return str(directory.absolute())


def prepare_our_job(task: Task, directory: str) -> Work:
    base, adapter = inputs.load_trainable(directory, task.settings.lora)

    def work() -> tuple[list[float], list[str]]:
        curve = fine_tune(
            base.create_scorer([], adapter),
            task.prompt_encoder,
            task.rows,
            config=task.settings,
            seed=0,
        )
        test = [*map(list, task.get_split("test").texts)]
        answers = classify(base.create_scorer([adapter]), task.prompt_encoder, test).answer
        return list_losses(curve), list(answers)

    return work


def prepare_baseline_job(job: dict[str, Any]) -> Work:
    model = baselines.add_lora(inputs.warm_up(baselines.load_model(job["model"])))
    return baselines.prepare_fine_tuning(model, inputs.load_encoder(job["model"]).tokenizer, job)


def assert_agreement(ours: Any, baseline: Any) -> None:
    """The 8-bit optimizer rounds in other blocks on each side, which can turn a near tie."""
    np.testing.assert_allclose(ours[0], baseline[0], rtol=0.01, atol=0.003)
    assert np.mean(np.array(ours[1]) == np.array(baseline[1])) >= 0.95, (
        ours[1],
        baseline[1],
    )


def compare_fine_tuning(args: Namespace) -> Iterator[Comparison]:
    directory = get_pretuned_model(args)
    for name in args.tasks or TASKS:
        task = load_task(args, name)
        sides = (
            partial(prepare_our_job, task, directory),
            partial(prepare_baseline_job, task.describe_job(directory, 0, args.baseline_batch)),
        )
        named = "Fine-tune, validate, test", f"`{name}`", "TRL, `generate`"
        yield Comparison(*named, *sides, assert_agreement, task.compute_token_ratio())
