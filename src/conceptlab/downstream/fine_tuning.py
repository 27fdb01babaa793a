"""Appendix B's fine-tuning. The loss covers the label and EOS."""

from pathlib import Path
from typing import Any

import pandas as pd

from conceptlab.components.terms import Term
from conceptlab.config.training import FineTuning
from conceptlab.downstream.prompts import PromptEncoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.tracking import Tracker
from conceptlab.training.trainer import Example, Trainer, sample_batch_indices


def fine_tune(
    scorer: Scorer,
    prompt_encoder: PromptEncoder,
    rows: pd.DataFrame,
    *,
    config: FineTuning,
    seed: int,
    checkpoint_directory: Path | None = None,
    tracker: Tracker | None = None,
) -> list[dict[str, Any]]:
    """Return the loss curve. The rows and their order depend on the seed alone."""
    training = rows[rows.split == "train"]
    order = sample_batch_indices(len(training), config.batch_size, config.steps, seed)
    used = sorted({index for batch in order for index in batch})
    encoded = dict(zip(used, _build_examples(prompt_encoder, training.iloc[used]), strict=True))
    batches = [[encoded[index] for index in batch] for batch in order]
    validation = _build_examples(prompt_encoder, rows[rows.split == "validation"])
    return Trainer(
        scorer, batches, validation, config, checkpoint_directory, tracker=tracker
    ).train()


def _build_examples(prompt_encoder: PromptEncoder, rows: pd.DataFrame) -> list[Example]:
    prompts = prompt_encoder.encode_prompts([list(texts) for texts in rows.texts])
    spans = map(prompt_encoder.build_response_span, prompts, rows.label, strict=True)
    return [Example([Term([span])], span.length) for span in spans]
