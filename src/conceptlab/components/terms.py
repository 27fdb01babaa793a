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
