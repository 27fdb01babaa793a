"""`conceptlab.concept_sets`."""

import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from conceptlab.concepts.language_support import check_source_language
from conceptlab.config.concepts import Sets
from conceptlab.errors import InputError
from conceptlab.integrations.concept_source import ConceptSource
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

    `attrs["rejected"]` of the result counts what was dropped.

    - `targets`: that table, as from `find_targets`.
    - `source`: a source's name, a function, or a reference to one.
    - `max_members`: the size of the largest set, the target included.
    - `language`: by default the column `language` of `targets`, and without one English.
    - `options`: the source's keys in a catalog, such as `filter`, `path` for `"file"` and `model`
      for `"llm"`.
    """
    for column in ("sentence", "start", "end"):
        if column not in targets:
            raise InputError(f"`targets` needs a column {column!r}.")
    concept_source = ConceptSource(source, language, options)
    language = _resolve_language(targets, language)
    check_source_language(concept_source.entry, language)
    _warn_about_language(targets, language)
    targets = assign_language(targets, language)
    return concept_source.build_sets(targets, Sets(max_members=max_members))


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
