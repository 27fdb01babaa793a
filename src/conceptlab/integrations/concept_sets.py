"""`conceptlab.concept_sets`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_path

from conceptlab.concepts.generation import generate_replies
from conceptlab.concepts.served_model import pin_served_model, verify_served_model
from conceptlab.concepts.sets import Candidates, build_sets
from conceptlab.config.concepts import (
    FileSource,
    LlmSource,
    RandomSource,
    RerankSource,
    Sets,
    ShuffledSource,
    WordNetSource,
)
from conceptlab.data.hub import pin_model, resolve_model_directory
from conceptlab.errors import InputError, suggest_choices
from conceptlab.files import expand_path
from conceptlab.sources import file, llm, random, rerank, shuffled, wordnet


def _propose_from_wordnet(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    return wordnet.propose_candidates(targets, WordNetSource(**options).relation)


def _propose_from_rerank(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    # These load torch, which the other sources do without.
    from conceptlab.concepts.ranking import rank_candidates
    from conceptlab.modeling.loading import load_model, load_tokenizer
    from conceptlab.modeling.tokenization import Encoder
    from conceptlab.scoring.scorer import Scorer

    source = RerankSource(**options)
    directory = resolve_model_directory(source.model)
    ranking = rank_candidates(
        Scorer(load_model(directory)), Encoder(load_tokenizer(directory)), targets
    )
    return rerank.propose_candidates(targets, ranking, source.keep, source.min_score)


def _build_imitated_sets(targets: pd.DataFrame, options: dict[str, Any]) -> pd.DataFrame:
    """Return `targets` if it has `members`, or else the sets of the source `like`."""
    has_sets = "members" in targets and "like" not in options
    return targets if has_sets else concept_sets(targets, options.get("like", "wordnet"))


def _propose_from_random(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    seed = RandomSource(**options).seed
    return random.propose_candidates(_build_imitated_sets(targets, options), seed)


def _propose_from_shuffled(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    seed = ShuffledSource(**options).seed
    return shuffled.propose_candidates(_build_imitated_sets(targets, options), seed)


def _propose_from_file(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    source = FileSource.model_validate({key: str(value) for key, value in options.items()})
    return file.propose_candidates(targets, expand_path(Path(source.path)))


def _propose_from_llm(targets: pd.DataFrame, options: dict[str, Any]) -> Candidates:
    source = LlmSource(**options)
    cache, registry = (user_cache_path("conceptlab") / name for name in ("replies", "servers"))
    if source.backend == "openai":
        source = pin_served_model(source, registry)
    else:
        source = source.model_copy(update={"model": pin_model(source.model)})
    replies = generate_replies(
        targets, source, cache, lambda: verify_served_model(source, registry)
    )
    return llm.propose_candidates(targets, replies)


SOURCES: dict[str, Callable[[pd.DataFrame, dict[str, Any]], Candidates]] = {
    "wordnet": _propose_from_wordnet,
    "wordnet_hypernyms": lambda targets, options: _propose_from_wordnet(
        targets, {"relation": "hypernyms", **options}
    ),
    "rerank": _propose_from_rerank,
    "random": _propose_from_random,
    "shuffled": _propose_from_shuffled,
    "file": _propose_from_file,
    "llm": _propose_from_llm,
    "llm_hypernyms": lambda targets, options: _propose_from_llm(
        targets, {"relation": "hypernyms", **options}
    ),
}


def concept_sets(
    targets: pd.DataFrame, source: str, *, max_members: int = 8, **options: Any
) -> pd.DataFrame:
    """Add `members` to a table with `sentence`, `start` and `end`: the target, then substitutes.

    `options` are the source's settings, such as `path` for "file" and `model` for "llm".
    """
    if source not in SOURCES:
        raise InputError(f"There is no source {source!r}. {suggest_choices(source, SOURCES)}")
    for column in ("sentence", "start", "end"):
        if column not in targets:
            raise InputError(f"`targets` needs a column {column!r}.")
    return build_sets(targets, SOURCES[source](targets, options), Sets(max_members=max_members))
