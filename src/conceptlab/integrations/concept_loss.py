"""`conceptlab.concept_loss`."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import torch

from conceptlab.config.training import Variant
from conceptlab.errors import InputError, suggest_choices
from conceptlab.modeling.sentences import normalize_weights
from conceptlab.modeling.tokenization import Encoder
from conceptlab.objectives.concept_loss import build_set_terms
from conceptlab.scoring.scorer import Scorer

KINDS = ("mean_log", "log_sum")


def concept_loss(
    model: Any,
    tokenizer: Any,
    sets: Sequence[tuple[str, Sequence[str] | Mapping[str, float]]],
    kind: str = "mean_log",
    *,
    mass_threshold: float | None = None,
    token_budget: int | None = None,
) -> torch.Tensor:
    """Return the concept term, averaged over (context, words) pairs.

    `words` is a list, or for `mean_log` a mapping from word to its relative weight in the mean.
    A space is inserted unless the context is empty or ends in white space or an opening mark.
    """
    if kind not in KINDS:
        raise InputError(f"There is no loss of kind {kind!r}. {suggest_choices(kind, KINDS)}")
    if isinstance(sets, Mapping) or not sets or not all(_is_set(words) for _, words in sets):
        raise InputError(
            "Give at least one (context, words) pair, each with a list of words or a mapping "
            "from word to weight."
        )
    if kind != "mean_log" and any(isinstance(words, Mapping) for _, words in sets):
        raise InputError(f"kind={kind!r} takes no weights. Give lists of words, or use 'mean_log'.")
    settings = Variant.model_validate(
        {"objective": "concept_loss", "kind": kind, "mass_threshold": mass_threshold}
    ).settings
    weights = [_merge_words(words) for _, words in sets]
    pairs = [
        (_end_context(context), word)
        for (context, _), set_weights in zip(sets, weights, strict=True)
        for word in set_weights
    ]
    spans = iter(Encoder(tokenizer).encode_continuations(pairs))
    terms = []
    for set_weights in weights:
        members = [*islice(spans, len(set_weights))]
        terms += build_set_terms(members, [*set_weights.values()], 1 / len(sets), **settings)
    return torch.stack(list(Scorer(model, token_budget).iter_losses(terms))).sum()


def _end_context(context: str) -> str:
    """Add a space, unless `context` is empty or ends in white space or an opening mark."""
    is_open = re.search(r"""(^|[\s(\[{“‘«/—–-]|(^|[\s(\[{])["']+)\Z""", context)
    return context if is_open else f"{context} "


def _is_set(words: Any) -> bool:
    if isinstance(words, str) or not isinstance(words, Collection):
        return False
    return len(words) > 0 and all(isinstance(word, str) and word.strip() for word in words)


def _merge_words(words: Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    """Return each distinct word with a positive weight. The weights sum to 1."""
    if not isinstance(words, Mapping):
        words = dict.fromkeys((word.strip() for word in words), 1.0)
    merged: dict[str, float] = {}
    for word, weight in zip(words, normalize_weights([*words], [*words.values()]), strict=True):
        merged[word.strip()] = merged.get(word.strip(), 0.0) + weight
    return {word: weight for word, weight in merged.items() if weight}
