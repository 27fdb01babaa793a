"""User errors, which are reported without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or model that cannot be used. The message names the cause."""


class DivergenceError(InputError):
    """A loss, gradient or score that is not finite. In a sweep, only its point loses."""


def suggest_choices(value: object, choices: Iterable[object]) -> str:
    """Return a message with the element of `choices` nearest to `value`, then all of them."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(value), names, n=1, cutoff=0)
    if not nearest:
        return "There is nothing to choose from."
    return f"Did you mean {nearest[0]!r}? Choices: {', '.join(names)}."
