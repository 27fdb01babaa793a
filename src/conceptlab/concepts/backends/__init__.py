"""Chat-model backends. Each is a module with `SHARD_SIZE` and `load_generator`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from conceptlab.errors import InputError

VLLM_PYTHON_VARIABLE = "CONCEPTLAB_VLLM_PYTHON"
Chat = list[dict[str, str]]


class Reply(NamedTuple):
    text: str
    finish_reason: str
    served_model: str = ""
    """What a server says that it ran."""


ReplyGenerator = Callable[[Sequence[Chat]], list[Reply]]


def adapt_chat(tokenizer: Any, chat: Chat) -> Chat:
    """Move the system prompt into the user's message if the template rejects or drops it."""
    from jinja2 import TemplateError

    if chat[0]["role"] != "system":
        return chat
    with suppress(TemplateError):
        if chat[0]["content"].strip() in tokenizer.apply_chat_template(chat, tokenize=False):
            return chat
    return [{"role": "user", "content": "\n\n".join(turn["content"] for turn in chat)}]


def load_chat_tokenizer(directory: str) -> Any:
    """Return the tokenizer. Raises before any weights are loaded if it has no chat template."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        directory, padding_side="left", trust_remote_code=False
    )
    if not tokenizer.chat_template:
        raise InputError(
            f"The model in {directory} has no chat template. Use its instruct version."
        )
    return tokenizer
