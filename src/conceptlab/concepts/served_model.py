"""Telling apart the models that a server has offered under one name.

The API exposes nothing about weights, so a model is recognized by its replies to fixed prompts.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError
from conceptlab.files import hash_json, read_json, write_json
from conceptlab.store.artifacts import STORE_NAME

PROBE_WORDS = ("bridge", "argument", "harvest", "signal", "journey", "fabric", "storm", "debt")
PROBE_TOKENS = 24
# Greedy decoding is not exactly reproducible on a batching server.
MIN_EQUAL_REPLIES = 6
_REVISION_MARK = "+served-"


class ModelChangedError(InputError):
    """A server offers another model than the one that was pinned."""


def verify_served_model(source: LlmSource, registry: Path) -> None:
    if source.backend == "openai" and pin_served_model(source, registry) != source:
        raise ModelChangedError(
            f"{source.base_url} now serves another model as {source.model.name}. Start the run "
            "again to use it for every domain."
        )


def get_registry_directory(results_directory: Path) -> Path:
    return results_directory / STORE_NAME / "servers"


def pin_served_model(
    source: LlmSource, registry: Path, probe: bool = True, max_retries: int = 5
) -> LlmSource:
    """Return `source` with a revision that numbers its model: without `probe`, the last seen."""
    path = registry / f"{hash_json([source.model.name, source.base_url])}.json"
    record: dict[str, Any] = read_json(path) if path.exists() else {"models": [], "current": 0}
    if probe:
        replies, models = _request_probe_replies(source, max_retries), record["models"]
        counts = [sum(map(str.__eq__, replies, known)) for known in models]
        if max(counts, default=0) >= MIN_EQUAL_REPLIES:
            record["current"] = counts.index(max(counts))
        else:
            record = {"models": [*models, replies], "current": len(models)}
        write_json(path, record)
    revision = (source.model.revision or "").partition(_REVISION_MARK)[0]
    revision += f"{_REVISION_MARK}{record['current']}" if record["current"] else ""
    model = source.model.model_copy(update={"revision": revision or None})
    return source.model_copy(update={"model": model})


def _request_probe_replies(source: LlmSource, max_retries: int) -> list[str]:
    load_generator = import_module("conceptlab.concepts.backends.openai_backend").load_generator
    generate = load_generator(
        source.model_copy(update={"max_new_tokens": PROBE_TOKENS}), max_retries
    )
    messages = (f"List five synonyms for the word {word} in one line." for word in PROBE_WORDS)
    return [reply.text for reply in generate([[{"role": "user", "content": m}] for m in messages])]
