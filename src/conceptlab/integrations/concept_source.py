"""A concept source with its options, as the library's functions take it."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_path

from conceptlab.components.loading import load_function, validate_settings
from conceptlab.components.reference import SOURCE, find_component
from conceptlab.concepts.backends import ReplyGenerator
from conceptlab.concepts.generation import generate_replies
from conceptlab.concepts.language_support import check_source_language
from conceptlab.concepts.served_model import pin_served_model, verify_served_model
from conceptlab.concepts.sets import build_sets
from conceptlab.config.concepts import SOURCE_TYPES, LlmSource, RerankSource, Sets, Source
from conceptlab.data.hub import pin_model, resolve_model_directory
from conceptlab.languages.column import get_table_language

SourceReference = str | Callable[..., Any]


class ConceptSource:
    """It loads its model once, on first use. A pickled copy loads its own."""

    def __init__(
        self, source: SourceReference, language: str | None, options: Mapping[str, Any]
    ) -> None:
        self._arguments = source, language, options
        settings = dict(options)
        if source in ("wordnet_hypernyms", "llm_hypernyms"):  # entries of the default catalog
            source, settings = str(source).partition("_")[0], {"relation": "hypernyms", **settings}
        self.component = find_component(SOURCE, source) if isinstance(source, str) else None
        function: Any = load_function(self.component) if self.component else source
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
        names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        input_name = names[1] if names[1:] else None
        if language and "language" in parameters:  # a setting of the function too
            settings["language"] = language
        self._like = settings.pop("like", None) if input_name == "like" else None
        self.imitates_given_sets = input_name == "like" and self._like is None
        """A control without `like` imitates the sets that its targets already have."""
        self._is_control = input_name == "like"
        entry_type = SOURCE_TYPES.get(input_name, Source)
        self.entry = entry_type.model_validate({**settings, "kind": str(source)})
        files = self.entry.resolve_files(Path) if self.component else {}
        self.function = function
        self.settings = validate_settings(function, self.entry.settings | files)
        self._generators: dict[str, ReplyGenerator] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @cached_property
    def imitated_source(self) -> ConceptSource | None:
        return ConceptSource(self._like or "wordnet", None, {}) if self._is_control else None

    @cached_property
    def pinned_entry(self) -> Source:
        """`entry` with the revision of its model."""
        entry = self.entry
        if isinstance(entry, LlmSource) and entry.backend == "openai":
            return pin_served_model(entry, _get_cache_directory("servers"))
        if isinstance(entry, LlmSource | RerankSource):
            return entry.model_copy(update={"model": pin_model(entry.model)})
        return entry

    def build_sets(self, targets: pd.DataFrame, sets: Sets, cache_name: str = "") -> pd.DataFrame:
        """Add `members` and `weights`. Calls with one `cache_name` share a chat model's replies."""
        inputs = {}
        if isinstance(self.entry, LlmSource):
            inputs["replies"] = self._generate_replies(targets, cache_name)
        elif isinstance(self.entry, RerankSource):
            inputs["ranking"] = self._rank_candidates(targets)
        elif self.imitates_given_sets and "members" in targets:
            inputs["like"] = targets
        elif self.imitated_source:
            check_source_language(self.imitated_source.entry, get_table_language(targets))
            like_sets = Sets(max_failed_share=sets.max_failed_share)
            inputs["like"] = self.imitated_source.build_sets(targets, like_sets, cache_name)
        propose = partial(self.function, **self.settings)
        return build_sets(targets, propose, sets, self.entry.filter, **inputs)

    @cached_property
    def _rank_candidates(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        # These load a language model's libraries, which the other sources do without.
        from conceptlab.concepts.ranking import rank_candidates
        from conceptlab.modeling.loading import load_model, load_tokenizer
        from conceptlab.modeling.tokenization import Encoder
        from conceptlab.scoring.scorer import Scorer

        assert isinstance(self.entry, RerankSource)
        directory = resolve_model_directory(self.entry.model)
        scorer, encoder = Scorer(load_model(directory)), Encoder(load_tokenizer(directory))
        return partial(rank_candidates, scorer, encoder)

    def _generate_replies(self, targets: pd.DataFrame, cache_name: str) -> pd.DataFrame:
        entry = self.pinned_entry
        assert isinstance(entry, LlmSource)
        verify_model = partial(verify_served_model, entry, _get_cache_directory("servers"))
        cache = _get_cache_directory("replies") / cache_name
        return generate_replies(targets, entry, cache, verify_model, self._generators)


def _get_cache_directory(name: str) -> Path:
    return user_cache_path("conceptlab") / name
