"""The probes of one noise length, on random states of GPT-2's shape."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from benchmarks.harness import Comparison, Work
from conceptlab.conem.probes import initialize_weights, sample_permutations, train_probes
from conceptlab.config.conem import Probes

SETTINGS = Probes()
LAYERS, CONCEPTS, WIDTH = 12, 15, 768
HALF = SETTINGS.inputs_per_concept // 2
# Time depends on epochs and batch size alone, so the baseline trains one probe for each pair.
SAMPLE = list(product(SETTINGS.batch_sizes, SETTINGS.epochs))
RATE, MOMENTUM = SETTINGS.learning_rates[0], SETTINGS.momentums[0]


def sample_states() -> torch.Tensor:
    torch.manual_seed(0)
    noise = torch.randn(LAYERS, CONCEPTS, 2 * HALF, WIDTH)
    return noise + 0.1 * torch.randn(LAYERS, CONCEPTS, 1, WIDTH)


def prepare_batched_probes() -> Work:
    states, names = sample_states(), [f"concept {index}" for index in range(CONCEPTS)]
    return lambda: [
        probe["accuracy"]
        for probe in train_probes(states, names, SETTINGS, 0, shuffled=False)
        if (probe["layer"], probe["learning_rate"], probe["momentum"]) == (1, RATE, MOMENTUM)
    ]


def prepare_sequential_probes() -> Work:
    training, test = (half.flatten(0, 1) for half in sample_states()[0].split(HALF, dim=1))
    labels = torch.arange(CONCEPTS).repeat_interleave(HALF)

    def compute_accuracy(batch_size: int, epochs: int) -> float:
        probe, (start,) = torch.nn.Linear(WIDTH, CONCEPTS), initialize_weights([WIDTH, CONCEPTS], 0)
        probe.load_state_dict({"weight": start[:, :-1], "bias": start[:, -1]})
        optimizer = torch.optim.SGD(probe.parameters(), RATE, MOMENTUM, fused=True)
        for order in sample_permutations(len(labels), epochs, 0):
            for batch in order.split(batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(probe(training[batch]), labels[batch]).backward()
                optimizer.step()
        return (probe(test).argmax(1) == labels).double().mean().item()

    return lambda: [compute_accuracy(*pair) for pair in SAMPLE]


def compare_probes(args: Namespace) -> Iterator[Comparison]:
    def check_results(ours: list[float], baseline: list[float]) -> None:
        np.testing.assert_allclose(ours, baseline, atol=0.005)

    factor = LAYERS * len(SETTINGS.learning_rates) * len(SETTINGS.momentums)
    named = "Probes", f"{factor * len(SAMPLE)} probes", f"One at a time, from {len(SAMPLE)}"
    yield Comparison(
        *named,
        prepare_batched_probes,
        prepare_sequential_probes,
        check_results,
        baseline_factor=factor,
    )
