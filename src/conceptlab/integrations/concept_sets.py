"""`conceptlab.concept_sets`."""

import inspect
import warnings
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_path

from conceptlab.components.loading import load_function, validate_settings
from conceptlab.components.reference import SOURCE, find_component
from conceptlab.concepts.generation import generate_replies
from conceptlab.concepts.language_support import check_source_language
from conceptlab.concepts.served_model import pin_served_model, verify_served_model
from conceptlab.concepts.sets import build_sets
from conceptlab.config.concepts import SOURCE_TYPES, LlmSource, RerankSource, Sets, Source
from conceptlab.data.hub import pin_model, resolve_model_directory
from conceptlab.errors import InputError
from conceptlab.languages.column import assign_language, get_table_language
from conceptlab.languages.identification import describe_mismatch, matches_language
from conceptlab.languages.registry import ENGLISH

LANGUAGE_SAMPLE_SIZE = 20  # sentences


def concept_sets(
    targets: pd.DataFrame,
    source: str | Callable[..., Any],
    *,
    max_members: int = 8,
    language: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Add `members` and `weights` to a table with `sentence`, `start` and `end`.

    `source` is a function or a reference to one. `options` are its keys in a catalog, such as
    `filter`, `path` for "file" and `model` for "llm". `attrs["rejected"]` counts what was dropped.
    `language` defaults to the column `language` of `targets`, and without one to English.
    """
    for column in ("sentence", "start", "end"):
        if column not in targets:
            raise InputError(f"`targets` needs a column {column!r}.")
    if source in ("wordnet_hypernyms", "llm_hypernyms"):  # entries of the default catalog
        source, options = str(source).partition("_")[0], {"relation": "hypernyms", **options}
    function = load_function(find_component(SOURCE, source)) if isinstance(source, str) else source
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    input_name = names[1] if names[1:] else None
    if language and "language" in parameters:  # a setting of the function too
        options["language"] = language
    like = options.pop("like", None) if input_name == "like" else None
    entry = SOURCE_TYPES.get(input_name, Source).model_validate({**options, "kind": str(source)})
    language = _resolve_language(targets, language)
    check_source_language(entry, language)
    _warn_about_language(targets, language)
    targets = assign_language(targets, language)
    files = entry.resolve_files(Path) if isinstance(source, str) else {}
    propose = partial(function, **validate_settings(function, entry.settings | files))
    inputs = {}
    if isinstance(entry, LlmSource):
        inputs["replies"] = _generate_replies(targets, entry)
    elif isinstance(entry, RerankSource):
        inputs["ranking"] = _rank_candidates(targets, entry)
    elif input_name == "like":
        has_sets = "members" in targets and like is None
        inputs["like"] = targets if has_sets else concept_sets(targets, like or "wordnet")
    return build_sets(targets, propose, Sets(max_members=max_members), entry.filter, **inputs)


def _resolve_language(targets: pd.DataFrame, language: str | None) -> str:
    found = get_table_language(targets, language or ENGLISH)
    if language not in (None, found):
        raise InputError(f"language={language!r}, but `targets.language` is {found!r}.")
    return found


def _warn_about_language(targets: pd.DataFrame, language: str) -> None:
    """The filter would drop nearly all substitutes in sentences of another language."""
    sample = [*targets.sentence.drop_duplicates().head(LANGUAGE_SAMPLE_SIZE)]
    others = [text for text in sample if not matches_language(text, language)]
    if 2 * len(others) > len(sample):
        message = describe_mismatch(others, len(sample), language)
        warnings.warn(f"{message} Pass their code as `language`.", stacklevel=3)


def _rank_candidates(targets: pd.DataFrame, source: RerankSource) -> pd.DataFrame:
    # These load torch, which the other sources do without.
    from conceptlab.concepts.ranking import rank_candidates
    from conceptlab.modeling.loading import load_model, load_tokenizer
    from conceptlab.modeling.tokenization import Encoder
    from conceptlab.scoring.scorer import Scorer

    directory = resolve_model_directory(source.model)
    scorer, encoder = Scorer(load_model(directory)), Encoder(load_tokenizer(directory))
    return rank_candidates(scorer, encoder, targets)


def _generate_replies(targets: pd.DataFrame, source: LlmSource) -> pd.DataFrame:
    cache, registry = (user_cache_path("conceptlab") / name for name in ("replies", "servers"))
    if source.backend == "openai":
        source = pin_served_model(source, registry)
    else:
        source = source.model_copy(update={"model": pin_model(source.model)})
    return generate_replies(targets, source, cache, lambda: verify_served_model(source, registry))
