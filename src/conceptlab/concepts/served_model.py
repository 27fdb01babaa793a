"""Telling apart the models that a server has offered under one name.

The API exposes nothing about weights, so a model is recognized by the name that the server reports
and by its reproducible replies to fixed prompts.
"""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError
from conceptlab.files import hash_json, read_json, write_json
from conceptlab.store.artifacts import STORE_NAME

PROBE_WORDS = ("bridge", "argument", "harvest", "signal", "journey", "fabric", "storm", "debt")
PROBE_TOKENS = 24
REASONING_PROBE_TOKENS = 2048
# Only the start of a long greedy reply is reproducible on a batching server.
PROBE_CHARACTERS = 300
PROBE_REPEATS = 3
MAX_DIFFERENT_REPLIES = 2
_REVISION_MARK = "+served-"


class ModelChangedError(InputError):
    """A server offers another model than the one that was pinned."""


class _Fingerprint(NamedTuple):
    replies: list[str]
    """The reply to each probe, or "" if its repeats differ, as sampled replies do."""
    names: list[str]
    """The values of `model` in the server's responses."""

    def matches(self, other: _Fingerprint) -> bool:
        if self.names and other.names and set(self.names).isdisjoint(other.names):
            return False
        pairs = list(zip(self.replies, other.replies, strict=True))
        if abs(self.replies.count("") - other.replies.count("")) >= len(pairs) - 1:
            return False  # one model is greedy, and the other is sampled
        return sum(own != known for own, known in pairs if own and known) <= MAX_DIFFERENT_REPLIES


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
        fingerprint, models = _request_fingerprint(source, max_retries), record["models"]
        names = record.setdefault("names", [[] for _ in models])  # format 2 has none
        matching = [
            index
            for index, known in enumerate(map(_Fingerprint, models, names, strict=True))
            if fingerprint.matches(known)
        ]
        if not matching:
            record["current"] = len(models)
            models.append(fingerprint.replies)
            names.append(fingerprint.names)
        elif record["current"] not in matching:
            record["current"] = matching[-1]
        names[record["current"]] = names[record["current"]] or fingerprint.names
        write_json(path, record)
    revision = (source.model.revision or "").partition(_REVISION_MARK)[0]
    revision += f"{_REVISION_MARK}{record['current']}" if record["current"] else ""
    model = source.model.model_copy(update={"revision": revision or None})
    return source.model_copy(update={"model": model})


def _request_fingerprint(source: LlmSource, max_retries: int) -> _Fingerprint:
    backend = import_module("conceptlab.concepts.backends.openai_backend")
    client = backend.ChatClient(source, max_retries)
    messages = [f"List five synonyms for the word {word} in one line." for word in PROBE_WORDS]
    chats = [[{"role": "user", "content": message}] for message in messages] * PROBE_REPEATS
    completions = client.create_completions(chats, PROBE_TOKENS)
    texts = [backend.get_reply_text(completion) for completion in completions]
    if not all(texts):  # reasoning has used up the limit
        completions = client.create_completions(chats, REASONING_PROBE_TOKENS)
        texts = [
            (_get_reasoning(completion) + backend.get_reply_text(completion))[:PROBE_CHARACTERS]
            for completion in completions
        ]
    repeats = (set(texts[index :: len(messages)]) for index in range(len(messages)))
    return _Fingerprint(
        [distinct.pop() if len(distinct) == 1 else "" for distinct in repeats],
        sorted({completion.model for completion in completions if completion.model}),
    )


def _get_reasoning(completion: Any) -> str:
    """Return the reasoning text, which servers put in one of two fields if they expose it."""
    fields = completion.choices[0].message.model_extra or {}
    return str(fields.get("reasoning") or fields.get("reasoning_content") or "")
