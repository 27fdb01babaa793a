"""Any server that speaks OpenAI's chat completions."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

from conceptlab.concepts.backends import Chat, Reply, ReplyGenerator
from conceptlab.config.concepts import LlmSource
from conceptlab.errors import InputError

try:
    import openai
except ModuleNotFoundError:
    raise InputError(
        "`backend: openai` needs openai. Install conceptlab with the extra `[openai]`."
    ) from None

SHARD_SIZE = 64
PARALLEL_REQUESTS = 16


class ChatClient:
    """Requests greedy replies of at most `max_tokens`, with the parameters that the server takes.

    Ollama, llama-cpp-python and Mistral know only `max_tokens`. OpenAI's reasoning models reject
    it for `max_completion_tokens`, and reject any `temperature`.
    """

    def __init__(self, source: LlmSource, max_retries: int = 5) -> None:
        # Never the client's default, which would send OPENAI_API_KEY to whatever server is named.
        key = os.environ.get(source.api_key_variable) if source.api_key_variable else "none"
        if not key:
            raise InputError(f"The environment variable {source.api_key_variable} is not set.")
        self._source, self._key = source, key
        self._client = openai.OpenAI(base_url=source.base_url, api_key=key, max_retries=max_retries)
        self._rejected_parameters: frozenset[str] = frozenset()

    def create_completions(self, chats: Sequence[Chat], max_tokens: int) -> list[Any]:
        try:
            with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
                return list(pool.map(self._create_completion, chats, repeat(max_tokens)))
        except openai.APIError as error:
            has_key = self._source.api_key_variable
            cause = str(error).replace(self._key, "<key>") if has_key else error
            raise InputError(
                f"The server at {self._source.base_url} returned an error: {cause}"
            ) from None

    def _create_completion(self, chat: Chat, max_tokens: int) -> Any:
        rejected = self._rejected_parameters
        while True:
            limit_name = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
            options: dict[str, Any] = {"messages": chat, limit_name: max_tokens}
            if "temperature" not in rejected:
                options["temperature"] = 0
            try:
                completion = self._client.chat.completions.create(
                    model=self._source.model.name, **options
                )
            except openai.BadRequestError as error:
                # A gateway may pass on the message without `param`.
                cause = error.param or error.message
                names = {name for name in ("max_tokens", "temperature") if name in cause}
                if names <= rejected:
                    raise
                rejected |= names
            else:
                self._rejected_parameters = rejected
                return completion


def get_reply_text(completion: Any) -> str:
    """Return the answer without reasoning. Mistral's reasoning models send a list of chunks."""
    content = completion.choices[0].message.content or ""
    if isinstance(content, list):
        return "".join(chunk["text"] for chunk in content if chunk["type"] == "text")
    return str(content)


def load_generator(source: LlmSource, list_pattern: str = "") -> ReplyGenerator:
    """`list_pattern` is unused: servers share no option that constrains a reply."""
    client = ChatClient(source)

    def generate_batch(chats: Sequence[Chat]) -> list[Reply]:
        return [
            Reply(get_reply_text(each), each.choices[0].finish_reason, each.model or "")
            for each in client.create_completions(chats, source.max_new_tokens)
        ]

    return generate_batch
