"""The next-token loss, with a concept term in place of each target's tokens."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.errors import InputError
from conceptlab.modeling.encoded_text import EncodedText

if TYPE_CHECKING:
    from torch import Tensor

NEEDS_SOURCE = True


def build_terms(
    text: EncodedText,
    *,
    kind: Annotated[
        Literal["mean_log", "log_sum"],
        Field(description="The mean of the members' log-probabilities, or the log of their sum."),
    ] = "mean_log",
    mass_threshold: Annotated[
        float | None,
        Field(gt=0, le=1, description="For `log_sum`: a set with this probability adds no loss."),
    ] = None,
    concept_weight: Annotated[
        float,
        Field(gt=0, le=1, description="The concept term's fraction at a target. NTP has the rest."),
    ] = 1.0,
    other_tokens: Annotated[
        bool, Field(description="Keep the next-token loss on tokens outside the targets.")
    ] = True,
) -> list[Term]:
    """Next-concept prediction (NCP): raises the mean log-probability of a word's set, or with
    log_sum its summed probability."""
    terms = [Term([text.span])] if other_tokens else []
    # The target's own tokens keep 1 - concept_weight, counting what `text.span` gives.
    own_weight = 1 - concept_weight - other_tokens
    for target in text.targets:
        terms += build_set_terms(target.spans, target.weights, concept_weight, kind, mass_threshold)
        terms.append(Term(target.spans[:1], own_weight))
    return terms


def check_settings(settings: Mapping[str, Any]) -> None:
    if settings["mass_threshold"] and settings["kind"] != "log_sum":
        raise InputError("`mass_threshold` needs `kind: log_sum`.")


def build_set_terms(
    spans: Sequence[Span],
    weights: Sequence[float],
    scale: float,
    kind: str,
    mass_threshold: float | None,
) -> list[Term]:
    """Return `scale` times the concept term of one set, whose `weights` sum to 1."""
    is_uniform = len(set(weights)) == 1
    if kind == "mean_log" and is_uniform:  # the paper's equation
        return [Term(spans, scale / len(spans))]
    if kind == "mean_log":
        return [Term([span], scale * weight) for span, weight in zip(spans, weights, strict=True)]
    if not is_uniform:
        raise InputError(
            f"kind={kind!r} takes no weights, but a set has weights={list(weights)}. "
            "Use sets without weights, or kind='mean_log'."
        )
    return [Term(_drop_extensions(spans), scale, partial(_pool_log_mass, mass_threshold))]


def _drop_extensions(members: Sequence[Span]) -> list[Span]:
    """Drop spans that extend another: p("sum") already includes p("sum total")."""
    retained: list[Span] = []
    for span in sorted(members):
        if not retained or span.tokens[: len(retained[-1].tokens)] != retained[-1].tokens:
            retained.append(span)
    return retained


def _pool_log_mass(threshold: float | None, scores: Tensor) -> Tensor:
    total = scores.logsumexp(0)
    return total * (total < math.log(threshold)) if threshold else total
