"""Synonym generation with a chat model. Replies are cached in shards."""

import logging
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from uuid import uuid4

import pandas as pd

from conceptlab.concepts.backends import Chat, Reply, ReplyGenerator
from conceptlab.concepts.replies import LIST_PATTERN, NON_ENGLISH_LIST_PATTERN
from conceptlab.concepts.served_model import ModelChangedError
from conceptlab.config.concepts import MESSAGE, LlmSource
from conceptlab.files import hash_json, read_json, write_json
from conceptlab.languages.column import get_table_language
from conceptlab.languages.registry import ENGLISH, get_language
from conceptlab.progress import track_progress

log = logging.getLogger(__name__)
LANGUAGE_INSTRUCTION = "Answer in {name}, with words inflected to replace it in that sentence."


def generate_replies(
    targets: pd.DataFrame,
    source: LlmSource,
    cache: Path,
    verify_model: Callable[[], None] = lambda: None,
    generators: dict[str, ReplyGenerator] | None = None,
) -> pd.DataFrame:
    """Return the columns `sentence`, `start`, `reply`, `finish_reason` and `served_model`.

    `source.model.revision` must be pinned, since it is part of the cache key. `verify_model`
    raises if a server has changed its model. It is called before and after generation.
    `generators` keeps the loaded model between calls with one `source`.
    """
    language, list_pattern = get_table_language(targets), LIST_PATTERN
    cache_key = [source.model.model_dump(), source.base_url, source.max_new_tokens]
    if language != ENGLISH:
        list_pattern = NON_ENGLISH_LIST_PATTERN
        cache_key.append(list_pattern)
        if source.message == MESSAGE:
            instruction = LANGUAGE_INSTRUCTION.format(name=get_language(language).name)
            source = source.model_copy(update={"message": f"{MESSAGE} {instruction}"})
    spans = zip(targets.sentence, targets.start, targets.end, strict=True)
    chats = [_build_chat(source, sentence, sentence[start:end]) for sentence, start, end in spans]
    keys = [hash_json(chat) for chat in chats]
    shards = cache / hash_json(cache_key)
    replies = _read_cached_replies(shards)
    missing = {key: chat for key, chat in zip(keys, chats, strict=True) if key not in replies}
    log.info(
        "%d prompts are new, and %d have a saved reply", len(missing), len({*keys} - {*missing})
    )
    if missing:
        verify_model()
        new_shards = []
        backend = import_module(f"conceptlab.concepts.backends.{source.backend}_backend")
        generators = {} if generators is None else generators
        if list_pattern not in generators:
            generators[list_pattern] = backend.load_generator(source, list_pattern)
        generate_batch = generators[list_pattern]
        queue = sorted(missing, key=lambda key: len(missing[key][-1]["content"]))
        for first in track_progress(range(0, len(queue), backend.SHARD_SIZE), "generating"):
            batch = queue[first : first + backend.SHARD_SIZE]
            shard = dict(zip(batch, generate_batch([missing[key] for key in batch]), strict=True))
            new_shards.append(shards / f"{uuid4().hex}.json")
            write_json(new_shards[-1], shard)
            replies |= shard
        try:
            verify_model()
        except ModelChangedError:
            for path in new_shards:
                path.unlink()
            raise
    return targets[["sentence", "start"]].assign(
        reply=[replies[key].text for key in keys],
        finish_reason=[replies[key].finish_reason for key in keys],
        served_model=[replies[key].served_model for key in keys],
    )


def _build_chat(source: LlmSource, sentence: str, word: str) -> Chat:
    values = {"{word}": word, "{sentence}": sentence}
    system_prompt, question = (
        prompt.replace("synonyms", source.relation)
        for prompt in (source.system_prompt, source.message)
    )
    message = re.sub(r"\{word\}|\{sentence\}", lambda match: values[match[0]], question)
    system = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return [*system, {"role": "user", "content": message}]


def _read_cached_replies(shards: Path) -> dict[str, Reply]:
    replies: dict[str, Reply] = {}
    for path in sorted(shards.glob("*.json")):
        try:
            replies |= {key: Reply(*reply) for key, reply in read_json(path).items()}
        except ValueError:
            log.warning("Regenerating the replies of the corrupt shard %s", path)
    return replies
