"""`conceptlab.concept_loss`."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch

from conceptlab.config.training import Variant
from conceptlab.errors import InputError, suggest_choices
from conceptlab.modeling.tokenization import Encoder
from conceptlab.ncp.objectives import build_concept_term
from conceptlab.scoring.scorer import Scorer

KINDS = ("mean_log", "log_sum")


def concept_loss(
    model: Any,
    tokenizer: Any,
    sets: Sequence[tuple[str, Sequence[str]]],
    kind: str = "mean_log",
    *,
    mass_threshold: float | None = None,
    token_budget: int | None = None,
) -> torch.Tensor:
    """Return the concept term, averaged over (context, words) pairs.

    A space is inserted unless the context is empty or ends in white space or an opening mark.
    """
    if kind not in KINDS:
        raise InputError(f"There is no loss of kind {kind!r}. {suggest_choices(kind, KINDS)}")
    if not sets or not all(_is_set(words) for _, words in sets):
        raise InputError("Give at least one (context, words) pair, each with a list of words.")
    variant = Variant.model_validate(
        {"objective": "concept_loss", "kind": kind, "mass_threshold": mass_threshold}
    )
    distinct = [list(dict.fromkeys(word.strip() for word in words)) for _, words in sets]
    pairs = [
        (_end_context(context), word)
        for (context, _), words in zip(sets, distinct, strict=True)
        for word in words
    ]
    spans = iter(Encoder(tokenizer).encode_continuations(pairs))
    terms = [
        build_concept_term([*islice(spans, len(words))], 1 / len(sets), variant)
        for words in distinct
    ]
    return torch.stack(list(Scorer(model, token_budget).iter_losses(terms))).sum()


def _end_context(context: str) -> str:
    """Add a space, unless `context` is empty or ends in white space or an opening mark."""
    is_open = re.search(r"""(^|[\s(\[{“‘«/—–-]|(^|[\s(\[{])["']+)\Z""", context)
    return context if is_open else f"{context} "


def _is_set(words: Sequence[str]) -> bool:
    return not isinstance(words, str) and len(words) > 0 and all(word.strip() for word in words)
