"""A few steps at the largest pack, for `conceptlab doctor`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.config.training import Optimization
from conceptlab.scoring.decoding import DecodeRequest, decode_options
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.checkpoint import CheckpointManager
from conceptlab.training.metrics import summarize_throughput
from conceptlab.training.trainer import Example, Trainer

ROW_NODES, STEP_COUNT = 64, 3
MAX_LOSS_DIFFERENCE = 1e-4


def sample_spans(scorer: Scorer, seed: int) -> list[Span]:
    """Return rows of random tokens that fill one pack on each rank."""
    length = min(ROW_NODES, scorer.token_budget)
    shape = (scorer.group.size * (scorer.token_budget // length), length + 1)
    rows = np.random.default_rng(seed).integers(scorer.backend.config.vocab_size // 2, size=shape)
    return [Span(tuple(row), 1) for row in rows.tolist()]


def run_trial(
    base: ResidentModel, scorer: Scorer, config: Optimization, directory: Path
) -> dict[str, Any]:
    """Train, repeat the last step from a checkpoint in `directory`, and classify."""
    batches = [
        [Example([Term([span])], span.length) for span in sample_spans(scorer, step)]
        for step in range(STEP_COUNT)
    ]
    config = config.model_copy(update={"validate_every": STEP_COUNT, "keep": "last"})
    trainer = Trainer(scorer, batches, batches[0], config)
    trainer.train_step(batches[0])  # captures its graph, and allocates the optimizer's state
    trainer.train_step(batches[1])
    state = trainer.state_dict()
    if scorer.group.rank == 0:
        CheckpointManager(directory).save(STEP_COUNT - 1, state)
    base.node_counts.trained = base.node_counts.scored = 0
    start_time = time.monotonic()
    trainer.train_step(batches[2])
    trainer.validate()
    seconds, node_counts = time.monotonic() - start_time, replace(base.node_counts)
    expected_loss = trainer.state_dict()["curve"][-1]["validation_loss"]
    del trainer, state
    curve = Trainer(scorer, batches, batches[0], config, directory).train()
    requests = [
        DecodeRequest(span.tokens[:-1], [Span(span.tokens, len(span.tokens) - 1)])
        for span in sample_spans(scorer, STEP_COUNT)
    ]
    decode_options(scorer, requests, 2, lambda path: len(path) > 1)
    difference = abs(curve[-1]["validation_loss"] - expected_loss)
    return {
        "token_budget": scorer.token_budget,
        "is_resumable": difference <= MAX_LOSS_DIFFERENCE,
        "loss_difference": difference,
        "throughput": summarize_throughput(base, seconds, node_counts),
    }
