"""Token sequences whose last part is scored."""

from typing import NamedTuple

Tokens = tuple[int, ...]


class Span(NamedTuple):
    """`tokens[start:]` are scored, each given all the tokens before it."""

    tokens: Tokens
    start: int

    @property
    def length(self) -> int:
        return len(self.tokens) - self.start


def count_common_prefix(first: Tokens, second: Tokens) -> int:
    """Return the common prefix length, by bisection so that tokens are compared in C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
