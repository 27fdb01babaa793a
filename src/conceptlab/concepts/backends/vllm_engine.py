"""The script that runs in vLLM's environment, whose Python can be as old as 3.11.

It imports nothing from conceptlab. Its argument is a JSON object of engine and sampling options.
It answers each line of standard input, a JSON list of chats, with a line of [text, finish_reason]
pairs. It exits after the line `null`, and kills its process group if standard input closes.
"""

import json
import os
import signal
import sys
import threading
from queue import SimpleQueue
from typing import Any


def add_device_options(engine_options: dict[str, Any]) -> dict[str, Any]:
    import torch

    cpu_options = {"dtype": "float32", "enforce_eager": True}
    return engine_options if torch.cuda.is_available() else engine_options | cpu_options


def build_sampling_params(max_tokens: int, regex: str) -> Any:
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    structure = StructuredOutputsParams(regex=regex)
    return SamplingParams(temperature=0, max_tokens=max_tokens, structured_outputs=structure)


def _read_requests(descriptor: int, requests: "SimpleQueue[str]") -> None:
    with os.fdopen(descriptor) as lines:
        for line in lines:
            requests.put(line)
    os.killpg(0, signal.SIGKILL)  # the client has ended, and vLLM's processes hold the GPU


def serve_requests(options: dict[str, Any]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output
    os.register_at_fork(after_in_child=replies.close)  # else the client misses this process's exit
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(os.dup(0), requests), daemon=True).start()
    # With MIG ids, `torch.cuda.is_available()` initializes the driver without vLLM noticing, and
    # a forked engine process could not use CUDA.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # Closing tells the client of an error, even if vLLM's processes keep this one from exiting.
    with replies:
        from vllm import LLM

        engine = LLM(**add_device_options(options["engine"]))
        while (chats := json.loads(requests.get())) is not None:
            sampling = build_sampling_params(**options["sampling"])
            results = engine.chat(chats, sampling, use_tqdm=False)
            pairs = [(each.outputs[0].text, each.outputs[0].finish_reason) for each in results]
            print(json.dumps(pairs), file=replies, flush=True)


if __name__ == "__main__":  # vLLM's processes import this file again
    serve_requests(json.loads(sys.argv[1]))
