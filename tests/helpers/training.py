"""Random training batches, and their interruption."""

from conceptlab.components.terms import Term
from conceptlab.training.trainer import Example
from helpers.reference import sample_spans


def sample_batches(steps):
    return [
        [
            Example([Term([span], 1 + n % 3)], len(span.tokens))
            for n, span in enumerate(sample_spans(s, 5))
        ]
        for s in range(steps)
    ]


class InterruptedBatches(list):
    """Batches that record which steps ran, and call `act` when step `at` begins."""

    def __init__(self, batches, at=None, act=None):
        super().__init__(batches)
        self.at, self.act, self.steps = at, act, []

    def __getitem__(self, index):
        if index + 1 == self.at:
            self.act()
        self.steps.append(index + 1)
        return super().__getitem__(index)


def raise_interrupt():
    raise KeyboardInterrupt
