"""An objective in a user's trainer: its terms for a batch, divided into passes."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from conceptlab.components.loading import bind_settings, validate_settings
from conceptlab.components.reference import OBJECTIVE, find_component
from conceptlab.components.terms import AnyTerm
from conceptlab.modeling.encoded_text import EncodedText
from conceptlab.scoring.packing import split_into_packs, split_terms
from conceptlab.training.term_checks import check_terms


class Objective:
    """`objective` is a function, or a reference as in a variant's `objective`."""

    def __init__(self, objective: str | Callable[..., Any], settings: Mapping[str, Any]) -> None:
        self.needs_concepts: bool | None = None
        """None for a user's objective, which may or may not read the sets."""
        if callable(objective):
            self._name = getattr(objective, "__name__", repr(objective))
            self._build_terms = partial(objective, **validate_settings(objective, settings))
            self._is_built_in = False
            return
        component = find_component(OBJECTIVE, objective)
        self._name, self._is_built_in = objective, component.is_built_in
        self._build_terms = bind_settings(component, settings)
        if component.is_built_in:
            module = inspect.getmodule(self._build_terms.func)
            self.needs_concepts = getattr(module, "NEEDS_SOURCE", False)
            if check_settings := getattr(module, "check_settings", None):
                check_settings(self._build_terms.keywords)

    def build_terms(self, texts: Sequence[EncodedText]) -> list[AnyTerm]:
        terms: list[AnyTerm] = []
        for text in texts:
            own_terms = self._build_terms(text)
            if not self._is_built_in:
                own_terms = check_terms(own_terms, self._name, len(text.encoder.tokenizer))
            terms += own_terms
        return terms


def split_into_passes(
    samples: Iterable[Sequence[AnyTerm]], budget: int, shares_prefixes: bool
) -> list[list[AnyTerm]]:
    """Divide the terms of `samples` into prefix trees of about `budget` nodes.

    A sample is divided only if its tree exceeds both `budget` and twice its longest sequence.
    """
    groups = []
    for parts in map(split_terms, samples):
        max_length = max((len(span.tokens) for part in parts for span in part.spans), default=0)
        limit = max(budget, 2 * max_length)
        packs = split_into_packs([part.spans for part in parts], limit, shares_prefixes)
        groups += [[parts[index] for index in pack] for pack in packs]
    spans = [[span for term in group for span in term.spans] for group in groups]
    packs = split_into_packs(spans, budget, shares_prefixes)
    return [[term for index in pack for term in groups[index]] for pack in packs]
