"""User errors, which are reported without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

MIN_SIMILARITY = 0.65  # One wrong character of three gives 0.67.


class InputError(ValueError):
    """A setting, file or model that cannot be used. The message names the cause."""


class DivergenceError(InputError):
    """A loss, gradient or score that is not finite. In a sweep, only its point loses."""


def suggest_spelling(value: object, choices: Iterable[object]) -> str:
    """Return a question with the element of `choices` that `value` may misspell, or else ""."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    nearest = get_close_matches(str(value).casefold(), names, n=1, cutoff=MIN_SIMILARITY)
    return f"Did you mean {names[nearest[0]]!r}?" if nearest else ""


def suggest_choices(value: object, choices: Iterable[object]) -> str:
    """Return a message that lists `choices`, after the one that `value` may misspell."""
    names = [str(choice) for choice in choices]
    if not names:
        return "There is nothing to choose from."
    return f"{suggest_spelling(value, names)} Choices: {', '.join(names)}.".lstrip()
