"""Any server that speaks OpenAI's chat completions."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from conceptlab.concepts.backends import Chat, Reply, ReplyGenerator
from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError

SHARD_SIZE = 64
PARALLEL_REQUESTS = 16


def load_generator(source: LlmSource, max_retries: int = 5) -> ReplyGenerator:
    # Never the client's default, which would send OPENAI_API_KEY to whatever server is named.
    key = os.environ.get(source.api_key_variable) if source.api_key_variable else "none"
    if not key:
        raise InputError(f"The environment variable {source.api_key_variable} is not set.")
    client = openai.OpenAI(base_url=source.base_url, api_key=key, max_retries=max_retries)

    def create_completion(chat: Chat) -> Any:
        options: dict[str, Any] = {
            "model": source.model.name,
            "messages": chat,
            "max_completion_tokens": source.max_new_tokens,
        }
        try:
            return client.chat.completions.create(**options, temperature=0)
        except openai.BadRequestError as error:
            if error.param != "temperature":  # reasoning models take only their default
                raise
        return client.chat.completions.create(**options)

    def request_reply(chat: Chat) -> Reply:
        try:
            completion = create_completion(chat)
        except openai.APIError as error:
            cause = str(error).replace(key, "<key>") if source.api_key_variable else error
            raise InputError(
                f"The server at {source.base_url} returned an error: {cause}"
            ) from None
        choice = completion.choices[0]
        return Reply(choice.message.content or "", choice.finish_reason, completion.model or "")

    def generate_batch(chats: Sequence[Chat]) -> list[Reply]:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(request_reply, chats))

    return generate_batch
