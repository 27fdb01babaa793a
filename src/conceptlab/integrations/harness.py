"""Tasks of lm-evaluation-harness, with the scorer as its model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from lm_eval import simple_evaluate
from lm_eval.api.model import TemplateLM
from lm_eval.tasks import TaskManager
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from conceptlab.components.spans import Span
from conceptlab.errors import InputError, suggest_spelling
from conceptlab.files import hash_json
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

DEFAULT_MAX_LENGTH = 2048  # as in the harness's `hf` model


class ScorerLM(TemplateLM):
    """Tokenizes as the harness's `hf` model does, so that results compare with published ones."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        super().__init__()
        self._scorer, self._encoder, self.tokenizer = scorer, encoder, encoder.tokenizer
        limit = getattr(scorer.backend.config, "max_position_embeddings", None)
        self.max_length: int = limit or DEFAULT_MAX_LENGTH
        self._start_text = encoder.decode([encoder.start_token])

    @property
    def eot_token_id(self) -> int:
        return self._encoder.start_token

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: Any
    ) -> list[int]:
        if add_special_tokens is None:
            add_special_tokens = not string.startswith(self._start_text)
        return self.tokenizer.encode(string, add_special_tokens=add_special_tokens)

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        spans = []
        for _texts, context, continuation in requests:
            tokens = (*context, *continuation)[-self.max_length - 1 :]
            spans.append(Span(tokens, len(tokens) - len(continuation)))
        return [
            (score.log_prob, score.greedy_tokens == span.tokens[span.start :])
            for span, score in zip(spans, self._scorer.score_spans(spans), strict=True)
        ]

    def loglikelihood_rolling(self, requests: Sequence[Any], **_: Any) -> list[float]:
        texts = [
            [
                (None, *make_disjoint_window(window))
                for window in get_rolling_token_windows(
                    self.tok_encode(request.args[0]), self.eot_token_id, self.max_length, 1
                )
            ]
            for request in requests
        ]
        scores = iter(self._loglikelihood_tokens([window for text in texts for window in text]))
        return [sum(next(scores)[0] for _ in windows) for windows in texts]

    def generate_until(self, requests: Sequence[Any], **_: Any) -> list[str]:
        raise InputError("Only log-likelihood tasks are supported, and this one generates text.")


def create_task_manager(name: str, definitions: Sequence[Path]) -> Any:
    """Index the built-in tasks only if `name` is not a local task, since that takes seconds."""
    include_path = (
        os.path.commonpath([path.parent for path in definitions]) if definitions else None
    )
    if include_path:
        manager = TaskManager(include_path=include_path, include_defaults=False)
        if name in manager.all_subtasks:
            return manager
    manager = TaskManager(include_path=include_path)
    if name not in manager.all_tasks:
        nearest = suggest_spelling(name, manager.all_tasks)
        raise InputError(f"lm-evaluation-harness has no task {name!r}. {nearest}".rstrip())
    return manager


def load_task_digest(name: str, manager: Any) -> str:
    """Load the task's data, which downloads it once, and return the digest of its documents."""
    tasks = manager.load([name])["tasks"]
    if any(task.OUTPUT_TYPE == "generate_until" for task in tasks.values()):
        raise InputError(f"{name} generates text. Only log-likelihood tasks are supported.")
    return hash_json({key: [*map(str, task.eval_docs)] for key, task in tasks.items()})


def evaluate_task(
    model: Any, name: str, manager: Any, **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the harness's metrics, and the `acc` of each document that has one."""
    output = simple_evaluate(
        model, tasks=[name], task_manager=manager, bootstrap_iters=0, **options
    )
    metrics = [
        (task, key.removesuffix(",none"), float(value))
        for task, values in output["results"].items()
        for key, value in values.items()
        if "," in key and "_stderr" not in key and isinstance(value, int | float)
    ]
    documents = [
        (f"{task}/{sample['doc_id']}", float(sample["acc"]))
        for task, samples in output["samples"].items()
        for sample in samples
        if "acc" in sample
    ]
    return (
        pd.DataFrame(metrics, columns=["task", "metric", "value"]),
        pd.DataFrame(documents, columns=["group", "correct"]),
    )
