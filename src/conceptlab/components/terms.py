"""What an objective returns."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from conceptlab.components.spans import Span

if TYPE_CHECKING:
    from torch import Tensor


class Term(NamedTuple):
    """A loss term: minus `weight` times the pooled log-probabilities of `spans`.

    `pool` reduces the spans' scores to a scalar; the default is their sum.
    """

    spans: Sequence[Span]
    weight: float = 1.0
    pool: Callable[[Tensor], Tensor] | None = None


class Predictions(NamedTuple):
    """The next-token distributions at some of a span's scored positions."""

    log_probs: Tensor
    """[positions, vocabulary], in fp32."""
    tokens: Tensor
    """[positions]: the span's own next tokens."""
    base_log_probs: Tensor | None
    """With `uses_base`, the same as `log_probs` under the model before training."""


class DistributionTerm(NamedTuple):
    """A loss term: `weight` times the sum of `loss` over the scored positions of `span`.

    `loss` returns one value for each position. It gets the positions in chunks, and is called
    again in the backward pass, so it must have no side effects.
    """

    span: Span
    loss: Callable[[Predictions], Tensor]
    weight: float = 1.0
    uses_base: bool = False

    @property
    def spans(self) -> Sequence[Span]:
        return [self.span]


AnyTerm = Term | DistributionTerm
