"""Validation of what a user's objective returns."""

import math
import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from conceptlab.components.loading import locate_user_errors
from conceptlab.components.spans import Span
from conceptlab.components.terms import AnyTerm, Predictions, Term
from conceptlab.errors import InputError


def check_terms(terms: Any, objective: str, vocabulary_size: int) -> list[AnyTerm]:
    """Return `terms`, with each function wrapped so that its result is checked too."""
    if not isinstance(terms, list | tuple) or isinstance(terms, AnyTerm):
        raise _create_error(objective, "a result", terms, "a list of Term or DistributionTerm")
    return [_check_term(term, objective, vocabulary_size) for term in terms]


def _check_term(term: Any, objective: str, vocabulary_size: int) -> AnyTerm:
    if not isinstance(term, AnyTerm):
        raise _create_error(objective, "a list item", term, "a Term or DistributionTerm")
    if not isinstance(term.spans, Sequence) or isinstance(term.spans, Span):
        raise _create_error(objective, "`spans`", term.spans, "a list of spans")
    for span in term.spans:
        if not _is_valid_span(span, vocabulary_size):
            expected = (
                f"a Span with a tuple of token ids in range({vocabulary_size}), "
                "and 1 <= start <= len(tokens)"
            )
            raise _create_error(objective, "a span", span, expected)
    if not (isinstance(term.weight, Real) and math.isfinite(term.weight)):
        raise _create_error(objective, "a `weight`", term.weight, "a finite number")
    name, function = ("pool", term.pool) if isinstance(term, Term) else ("loss", term.loss)
    if name == "pool" and function is None:
        return term
    if not callable(function):
        raise _create_error(objective, f"a `{name}`", function, "a function")
    checked = partial(_call_checked, objective, name, function)
    return term._replace(pool=checked) if isinstance(term, Term) else term._replace(loss=checked)


def _is_valid_span(span: Any, vocabulary_size: int) -> bool:
    return (
        isinstance(span, Span)
        and isinstance(span.tokens, tuple)
        and isinstance(span.start, int)
        and 1 <= span.start <= len(span.tokens)
        and all(isinstance(token, int) and 0 <= token < vocabulary_size for token in span.tokens)
    )


def _call_checked(
    objective: str, name: str, function: Callable[[Any], Any], argument: Tensor | Predictions
) -> Tensor:
    try:
        value = function(argument)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        # The scorer takes any error but an InputError for a failure of the compiled backend.
        with locate_user_errors():
            raise
    shape = tuple(argument.tokens.shape) if isinstance(argument, Predictions) else ()
    if not isinstance(value, Tensor) or value.shape != shape:
        actual = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        meaning = "one value for each position" if shape else "a scalar"
        raise InputError(
            f"The `{name}` of the objective {objective} returned {actual}; "
            f"expected a tensor of shape {shape}: {meaning}."
        )
    return value


def _create_error(objective: str, name: str, value: Any, expected: str) -> InputError:
    text = reprlib.Repr(maxother=120).repr(value)
    return InputError(f"The objective {objective} returned {name} of {text}; expected {expected}.")
