"""vLLM's offline engine: batched chat, prefix caching and structured output."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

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

SHARD_SIZE = 1024
MAX_PROMPT_TOKENS = 1536


def build_engine_options(source: LlmSource, directory: str) -> dict[str, Any]:
    options = {
        "model": directory,
        "enable_prefix_caching": True,
        # The model's own context may need more cache than the GPU has.
        "max_model_len": MAX_PROMPT_TOKENS + source.max_new_tokens,
        "generation_config": "vllm",  # else the model's sampling defaults apply
        "load_format": "safetensors",
        "seed": 0,
    }
    if not torch.cuda.is_available():
        options |= {"dtype": "float32", "enforce_eager": True}
    return options


def build_sampling_params(source: LlmSource) -> SamplingParams:
    return SamplingParams(
        temperature=0,
        max_tokens=source.max_new_tokens,
        structured_outputs=StructuredOutputsParams(regex=LIST_PATTERN),
    )


def load_generator(source: LlmSource) -> ReplyGenerator:
    directory = str(resolve_model_directory(source.model))
    tokenizer = load_chat_tokenizer(directory)
    # With MIG ids, `torch.cuda.is_available()` initializes the driver without vLLM noticing, and
    # a forked engine process could not use CUDA.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    engine = LLM(**build_engine_options(source, directory))

    def fits_context(chat: Chat) -> bool:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return len(tokenizer.encode(prompt)) <= MAX_PROMPT_TOKENS

    def generate_batch(chats: Sequence[Chat]) -> list[Reply]:
        """The engine would reject a whole batch for one long prompt, so that one fails alone."""
        adapted = (adapt_chat(tokenizer, chat) for chat in chats)
        fitting = {index: chat for index, chat in enumerate(adapted) if fits_context(chat)}
        replies, sampling = (
            [Reply("", "prompt_too_long")] * len(chats),
            build_sampling_params(source),
        )
        results = engine.chat([*fitting.values()], sampling, use_tqdm=False) if fitting else []
        for index, result in zip(fitting, results, strict=True):
            replies[index] = Reply(result.outputs[0].text, result.outputs[0].finish_reason)
        return replies

    return generate_batch
