"""vLLM's offline engine: batched chat, prefix caching and structured output.

The engine runs in a child process, with the interpreter that `VLLM_PYTHON_VARIABLE` names.
"""

import json
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from conceptlab.concepts.backends import (
    VLLM_PYTHON_VARIABLE,
    Chat,
    Reply,
    ReplyGenerator,
    adapt_chat,
    load_chat_tokenizer,
    vllm_engine,
)
from conceptlab.concepts.replies import LIST_PATTERN
from conceptlab.config.concepts import LlmSource
from conceptlab.data.hub import resolve_model_directory
from conceptlab.errors import InputError

SHARD_SIZE = 1024
MAX_PROMPT_TOKENS = 1536
EXIT_TIMEOUT_SECONDS = 20


def build_options(
    source: LlmSource, directory: str, list_pattern: str = LIST_PATTERN
) -> dict[str, Any]:
    """Return the argument of `vllm_engine`."""
    engine_options = {
        "model": directory,
        "enable_prefix_caching": True,
        # The model's own context may need more cache than the GPU has.
        "max_model_len": MAX_PROMPT_TOKENS + source.max_new_tokens,
        "generation_config": "vllm",  # else the model's sampling defaults apply
        "load_format": "safetensors",
        "seed": 0,
    }
    sampling_options = {"max_tokens": source.max_new_tokens, "regex": list_pattern}
    return {"engine": engine_options, "sampling": sampling_options}


class EngineProcess:
    """A running `vllm_engine`. It ends when this object is collected or this process ends."""

    def __init__(self, python: str, options: dict[str, Any]) -> None:
        # With -P, the modules beside the script shadow none of vLLM's imports.
        command = [python, "-P", vllm_engine.__file__, json.dumps(options)]
        self._python = python
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"vLLM's Python, {python}, cannot be started: {error}") from None
        self._stop = weakref.finalize(self, _stop_process, self._process)

    def generate_replies(self, chats: Sequence[Chat]) -> list[Reply]:
        assert self._process.stdout
        try:
            _send_request(self._process, chats)
            line = self._process.stdout.readline()
        except BaseException:  # an interactive session keeps the traceback, and so this object
            self._stop()
            raise
        if not line.endswith("\n"):
            self._stop()
            raise InputError(
                f"vLLM's engine in {self._python} ended with exit status "
                f"{self._process.returncode}. Its error is above, or in the job's log. "
                "Finished shards of replies are saved."
            )
        return [Reply(*pair) for pair in json.loads(line)]


def _send_request(process: subprocess.Popen[str], chats: Sequence[Chat] | None) -> None:
    with suppress(BrokenPipeError):  # the engine has ended, which the next read shows
        print(json.dumps(chats), file=process.stdin, flush=True)


def _stop_process(process: subprocess.Popen[str]) -> None:
    """Let the engine exit, then kill what is left of its process group."""
    assert process.stdin and process.stdout
    try:
        _send_request(process, None)
        with suppress(subprocess.TimeoutExpired):
            process.wait(EXIT_TIMEOUT_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()
        with suppress(BrokenPipeError):
            process.stdin.close()


def load_generator(source: LlmSource, list_pattern: str = LIST_PATTERN) -> ReplyGenerator:
    directory = str(resolve_model_directory(source.model))
    tokenizer = load_chat_tokenizer(directory)
    python = os.environ.get(VLLM_PYTHON_VARIABLE) or sys.executable
    engine = EngineProcess(python, build_options(source, directory, list_pattern))

    def fits_context(chat: Chat) -> bool:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return len(tokenizer.encode(prompt)) <= MAX_PROMPT_TOKENS

    def generate_batch(chats: Sequence[Chat]) -> list[Reply]:
        """The engine would reject a whole batch for one long prompt, so that one fails alone."""
        adapted = (adapt_chat(tokenizer, chat) for chat in chats)
        fitting = {index: chat for index, chat in enumerate(adapted) if fits_context(chat)}
        replies = [Reply("", "prompt_too_long")] * len(chats)
        results = engine.generate_replies([*fitting.values()]) if fitting else []
        for index, result in zip(fitting, results, strict=True):
            replies[index] = result
        return replies

    return generate_batch
