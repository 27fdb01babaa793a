"""Can a concept be read from the hidden states of the random tokens that follow it?"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from conceptlab.conem.embeddings import ConceptTable, count_embedded_tokens
from conceptlab.config.conem import Probes
from conceptlab.modeling.tokenization import Encoder
from conceptlab.progress import track_progress
from conceptlab.scoring.scorer import Scorer


def compute_probe_inputs(
    scorer: Scorer, encoder: Encoder, table: ConceptTable, noise: int, settings: Probes, seed: int
) -> Tensor:
    """Return [layers, concepts, inputs, width] states at the noise tokens after each concept."""
    special = set(encoder.tokenizer.all_special_ids)
    token_count = count_embedded_tokens(scorer.backend.model, encoder)
    ordinary = torch.tensor([t for t in range(token_count) if t not in special])
    shape = (len(table.names), settings.inputs_per_concept, noise)
    sampled = ordinary[
        torch.randint(len(ordinary), shape, generator=_create_generator(seed, noise))
    ]
    sequences = [
        (encoder.start_token, *table.get_token_ids([(concept,)]), *tokens)
        for concept, inputs in zip(table.names, sampled.tolist(), strict=True)
        for tokens in inputs
    ]
    last = noise if settings.position == "mean" else 1
    return scorer.compute_layer_states(sequences, last, final_norm=False).unflatten(1, shape[:2])


def initialize_weights(sizes: Sequence[int], seed: int) -> list[Tensor]:
    """Return one probe's [outputs, inputs + 1] matrices at nn.Linear's scale, bias last."""
    generator = _create_generator(seed, 0)
    return [
        (2 * torch.rand(outputs, inputs + 1, generator=generator) - 1) / inputs**0.5
        for inputs, outputs in pairwise(sizes)
    ]


def sample_permutations(count: int, epochs: int, seed: int) -> list[Tensor]:
    generator = _create_generator(seed, 0)
    return [torch.randperm(count, generator=generator) for _ in range(epochs)]


class ProbeBatch:
    """A probe for each layer and each (learning rate, momentum), trained at once by SGD."""

    def __init__(
        self, start: Sequence[Tensor], layers: int, regimes: Sequence[tuple[float, float]]
    ) -> None:
        self._layers, self._regimes = layers, len(regimes)
        columns = start[0].new_tensor(regimes).repeat(layers, 1).T
        self._rates, self._momentums = columns[:, :, None, None]
        self.weights = [matrix.repeat(layers * len(regimes), 1, 1) for matrix in start]
        self._velocities = [torch.zeros_like(weights) for weights in self.weights]

    def step(self, states: Tensor, labels: Tensor) -> None:
        """Apply one SGD step, accumulating manual gradients directly into the velocities."""
        inputs, logits = self._forward(states)
        error = (logits.softmax(-1) - functional.one_hot(labels, logits.shape[-1])) / len(labels)
        for depth in reversed(range(len(self.weights))):
            weights, velocity = self.weights[depth], self._velocities[depth]
            rows = len(inputs[depth])
            velocity.mul_(self._momentums).view(rows, -1, velocity.shape[-1]).baddbmm_(
                error.mT.reshape(rows, -1, len(labels)), inputs[depth]
            )
            if depth:
                error = (error @ weights)[..., :-1] * (inputs[depth][..., :-1] > 0)
            weights.addcmul_(self._rates, velocity, value=-1)

    def predict(self, states: Tensor) -> Tensor:
        """Return [layers, regimes, inputs] class indices, or -1 where a probe has diverged."""
        logits = self._forward(states)[1]
        predicted = logits.argmax(-1).where(logits.isfinite().all(-1), -1)
        return predicted.unflatten(0, (self._layers, self._regimes))

    def _forward(self, states: Tensor) -> tuple[list[Tensor], Tensor]:
        # A layer's probes share their input, so their first matrices make one product.
        inputs = [functional.pad(states, (0, 1), value=1)]
        first = self.weights[0]
        output = first.view(self._layers, -1, first.shape[-1]) @ inputs[0].mT
        output = output.view(len(first), first.shape[1], -1).mT
        for weights in self.weights[1:]:
            inputs.append(functional.pad(output.relu(), (0, 1), value=1))
            output = inputs[-1] @ weights.mT
        return inputs, output


def train_probes(
    states: Tensor, concepts: Sequence[str], settings: Probes, seed: int, *, shuffled: bool
) -> Iterator[dict[str, float]]:
    """Yield one result per probe of one noise length. Shorter runs are prefixes of the longest.

    With `shuffled`, the training labels are permuted: the control.
    """
    layers, count, inputs, width = states.shape
    half = inputs // 2  # inputs are drawn independently, so the first half is a random one
    training, test = states[:, :, :half].flatten(1, 2), states[:, :, half:].flatten(1, 2)
    classes = torch.arange(count, device=states.device)
    labels = classes.repeat_interleave(half)
    if shuffled:
        labels = labels[torch.randperm(len(labels), generator=_create_generator(seed, -1))]
    sizes = [width, *filter(None, [settings.hidden_units]), count]
    start = [matrix.to(states) for matrix in initialize_weights(sizes, seed)]
    regimes = list(product(settings.learning_rates, settings.momentums))
    for batch_size in settings.batch_sizes:
        probes = ProbeBatch(start, layers, regimes)
        for epoch, order in enumerate(
            sample_permutations(len(labels), max(settings.epochs), seed), start=1
        ):
            for batch in order.split(batch_size):
                probes.step(training[:, batch], labels[batch])
            if epoch not in settings.epochs:
                continue
            is_correct = probes.predict(test).unflatten(-1, (count, -1)) == classes[:, None]
            accuracies = is_correct.double().mean(-1).tolist()
            for layer, (index, (rate, momentum)) in product(range(layers), enumerate(regimes)):
                yield {
                    "epochs": epoch,
                    "batch_size": batch_size,
                    "learning_rate": rate,
                    "momentum": momentum,
                    "layer": layer + 1,
                    "accuracy": sum(accuracies[layer][index]) / count,
                    **dict(zip(concepts, accuracies[layer][index], strict=True)),
                }


def run_probe_grid(
    scorer: Scorer, encoder: Encoder, table: ConceptTable, settings: Probes, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one row per probe, and the same for the shuffled-label control."""
    results: tuple[list[dict[str, float]], ...] = ([], [])
    for noise in track_progress(settings.noise_tokens, "probing"):
        states = compute_probe_inputs(scorer, encoder, table, noise, settings, seed)
        for shuffled, rows in zip((False, True), results, strict=True):
            probes = train_probes(states, table.names, settings, seed, shuffled=shuffled)
            rows += [{"noise_tokens": noise, **probe} for probe in probes]
    return pd.DataFrame(results[0]), pd.DataFrame(results[1])


def _create_generator(seed: int, stream: int) -> torch.Generator:
    return torch.Generator().manual_seed(1_000_003 * (seed + 1) + stream)
