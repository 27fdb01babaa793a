"""The training loop. An objective only specifies spans and their weights."""

import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from conceptlab.components.terms import AnyTerm
from conceptlab.config.training import Optimization
from conceptlab.errors import DivergenceError, InputError
from conceptlab.progress import track_progress
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.checkpoint import CheckpointManager, catch_sigterm
from conceptlab.training.optimizer import FlatOptimizer
from conceptlab.training.sharded_optimizer import ShardedOptimizer
from conceptlab.training.tracking import Tracker

# A checkpoint is due after one second of training for this many parameters, which keeps writes at
# 200 MB/s to about 5% of the time.
CHECKPOINT_PARAMETERS_PER_SECOND = 10**6
REPORT_INTERVAL_SECONDS = 10
log = logging.getLogger(__name__)
Curve = list[dict[str, Any]]


class Example(NamedTuple):
    """One text's loss terms, and its contribution to the step's token count."""

    terms: Sequence[AnyTerm]
    token_count: int


def run_forward_backward(scorer: Scorer, examples: Sequence[Example]) -> Tensor:
    """Return the loss per token of `examples`, and backpropagate it if gradients are enabled."""
    token_count = sum(example.token_count for example in examples)
    terms = [term for example in examples for term in example.terms]
    total = torch.zeros((), device=scorer.device)
    for loss in scorer.iter_losses(terms, is_backward_next=True):
        if torch.is_grad_enabled():
            (loss / token_count).backward()
        total += loss.detach()
    return scorer.group.reduce_sum(total) / token_count


def sample_batch_indices(count: int, batch_size: int, steps: int, seed: int) -> list[list[int]]:
    """Return each step's example indices. An epoch is reshuffled, and may end in a short step."""
    generator = np.random.default_rng(seed)
    batches: list[list[int]] = []
    while len(batches) < steps:
        order = generator.permutation(count).tolist()
        batches += [order[start : start + batch_size] for start in range(0, count, batch_size)]
    return batches[:steps]


def create_epoch_batches[Item](
    examples: Sequence[Item], batch_size: int, epochs: int, seed: int
) -> list[list[Item]]:
    steps = epochs * math.ceil(len(examples) / batch_size)
    order = sample_batch_indices(len(examples), batch_size, steps, seed)
    return [[examples[index] for index in batch] for batch in order]


class Trainer:
    """Trains the scorer's trainable parameters, one step per batch.

    `penalty` is added to each step's loss, but not to the curve. Losses stay on the device until
    the next validation or report, so a step has no host synchronization.
    """

    def __init__(
        self,
        scorer: Scorer,
        batches: Sequence[Sequence[Example]],
        validation: Sequence[Example],
        config: Optimization,
        checkpoint_directory: Path | None = None,
        penalty: Callable[[], Tensor] | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        if not any(example.terms for batch in batches for example in batch):
            raise InputError("There is nothing to train on: no training text has a token to score.")
        self._scorer, self._batches, self._validation = scorer, batches, validation
        self._config, self._penalty = config, penalty
        parameters, self._group = scorer.get_trainable_parameters(), scorer.group
        is_sharded = any(isinstance(parameter, DTensor) for parameter in parameters)
        optimizer_type = ShardedOptimizer if is_sharded else FlatOptimizer
        self._optimizer = optimizer_type(parameters, config, len(batches), self._group)
        self._parameter_count = sum(parameter.numel() for parameter in parameters)
        self._checkpoints = (
            CheckpointManager(checkpoint_directory) if checkpoint_directory else None
        )
        self._tracker = tracker if self._group.rank == 0 else None
        self._curve: Curve = []
        self._pending_metrics: list[Tensor] = []
        self._best_weights: Tensor | None = None

    def train(self) -> Curve:
        """Run the remaining steps, and return the loss curve."""
        step_count, checkpoints = len(self._batches), self._checkpoints
        if checkpoints and (state := checkpoints.load()):
            self.load_state_dict(state)
            log.info("Resuming after step %d of %d", len(self._curve), step_count)
        save_interval = self._parameter_count // CHECKPOINT_PARAMETERS_PER_SECOND
        save_time = time.monotonic() + save_interval
        run = self._tracker.open_run(self._curve, step_count) if self._tracker else nullcontext()
        with catch_sigterm() as stop_event, run:
            progress = self._get_progress()
            for step in track_progress(range(len(self._curve) + 1, step_count + 1), "training"):
                self.train_step(self._batches[step - 1])
                should_validate = step % self._config.validate_every == 0 or step == step_count
                if should_validate:
                    self.validate()
                if should_validate or time.monotonic() > progress[-1] + REPORT_INTERVAL_SECONDS:
                    self._report_steps(*progress)
                    progress = self._get_progress()
                should_stop = self._group.reduce_any(stop_event.is_set())
                is_save_due = should_validate and time.monotonic() >= save_time
                if checkpoints and self._group.reduce_any(should_stop or is_save_due):
                    state = self.state_dict()
                    if self._group.rank == 0:
                        checkpoints.save(step, state)
                    del state
                    save_time = time.monotonic() + save_interval
                if should_stop:
                    log.info("Stopped after step %d", step)
                    raise SystemExit(128 + signal.SIGTERM)
        if self._best_weights is not None:
            self._optimizer.load_weights(self._best_weights)
        self._optimizer.release_parameters()
        return self._curve

    def train_step(self, batch: Sequence[Example]) -> None:
        def compute_gradient() -> Tensor:
            self._optimizer.zero_gradient()
            if self._penalty and self._group.rank == 0:
                self._penalty().backward()
            return run_forward_backward(self._scorer, batch)

        loss = self._scorer.run_with_fallback(compute_gradient)
        self._pending_metrics.append(torch.stack([loss, self._optimizer.step()]))

    @torch.no_grad()
    def validate(self) -> None:
        self._flush_metrics()
        scorer = self._scorer
        loss = scorer.run_with_fallback(
            lambda: run_forward_backward(scorer, self._validation).item()
        )
        self._check_finite(loss)
        best_loss = min(point.get("validation_loss", math.inf) for point in self._curve)
        if self._config.keep == "best" and loss < best_loss:
            self._best_weights = self._optimizer.copy_weights()
        self._curve[-1]["validation_loss"] = loss

    def state_dict(self) -> dict[str, Any]:
        self._flush_metrics()
        return {
            **self._optimizer.state_dict(),
            "best_weights": self._best_weights,
            "curve": self._curve,  # its length is the position in the data
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)
        self._best_weights, self._curve = state["best_weights"], state["curve"]

    def _get_progress(self) -> tuple[int, int, float]:
        """Return the steps taken, the tree nodes processed, and the time."""
        counts, step = self._scorer.node_counts, len(self._curve) + len(self._pending_metrics)
        return step, counts.trained + counts.scored, time.monotonic()

    def _report_steps(self, start_step: int, start_nodes: int, start_time: float) -> None:
        """Send the steps after `start_step` to the tracker, with their throughput."""
        if self._tracker:
            self._flush_metrics()
            rows = self._curve[start_step:]
            rate = (self._get_progress()[1] - start_nodes) / (time.monotonic() - start_time)
            self._tracker.write_rows([*rows[:-1], rows[-1] | {"tokens_per_second": rate}])

    def _flush_metrics(self) -> None:
        pending, self._pending_metrics = self._pending_metrics, []
        for loss, gradient_norm in torch.stack(pending).tolist() if pending else []:
            self._curve.append({"step": len(self._curve) + 1, "train_loss": loss})
            self._check_finite(loss + gradient_norm)

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise DivergenceError(
                f"The loss or its gradient is not finite at step {len(self._curve)}. "
                f"Lower learning_rate={self._config.learning_rate}."
            )
