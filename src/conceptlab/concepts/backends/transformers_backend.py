"""Batched greedy decoding with transformers, held to the form of a list."""

from collections.abc import Sequence
from typing import Any

import regex
import torch
from transformers import LogitsProcessor, LogitsProcessorList

from conceptlab.concepts.backends import (
    Chat,
    Reply,
    ReplyGenerator,
    adapt_chat,
    load_chat_tokenizer,
)
from conceptlab.concepts.replies import LIST_PATTERN
from conceptlab.config.concepts import LlmSource
from conceptlab.data.hub import resolve_model_directory
from conceptlab.modeling.loading import load_model

SHARD_SIZE = 32


class _ListConstraint(LogitsProcessor):
    """Restricts each row to its most probable token that keeps the reply a valid list prefix."""

    def __init__(self, tokenizer: Any, prompt_length: int, pattern: Any) -> None:
        self._pattern = pattern
        self._tokenizer = tokenizer
        self._prompt_length = prompt_length

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        replies = input_ids[:, self._prompt_length :].tolist()
        selected = [
            self._select_token(reply, row) for reply, row in zip(replies, scores, strict=True)
        ]
        allowed = torch.full_like(scores, -torch.inf)
        allowed[range(len(selected)), selected] = 0
        return allowed

    def _select_token(self, reply: list[int], scores: torch.Tensor) -> int:
        if "]" not in self._tokenizer.decode(reply):
            for width in (32, len(scores)):
                for token in scores.topk(min(width, len(scores))).indices.tolist():
                    text = self._tokenizer.decode([*reply, token])
                    if self._pattern.fullmatch(text, partial=True):
                        return int(token)
        return int(self._tokenizer.eos_token_id)


def load_generator(source: LlmSource, list_pattern: str = LIST_PATTERN) -> ReplyGenerator:
    pattern = regex.compile(list_pattern)
    directory = str(resolve_model_directory(source.model))
    tokenizer = load_chat_tokenizer(directory)
    tokenizer.pad_token = tokenizer.eos_token
    model = load_model(directory)

    def generate_batch(chats: Sequence[Chat]) -> list[Reply]:
        prompts = tokenizer.apply_chat_template(
            [adapt_chat(tokenizer, chat) for chat in chats],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(model.device)
        length = prompts["input_ids"].shape[1]
        tokens = model.generate(
            **prompts,
            max_new_tokens=source.max_new_tokens,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.eos_token_id,
            logits_processor=LogitsProcessorList([_ListConstraint(tokenizer, length, pattern)]),
        )
        texts = tokenizer.batch_decode(tokens[:, length:], skip_special_tokens=True)
        return [Reply(text, "stop" if pattern.fullmatch(text) else "length") for text in texts]

    return generate_batch
