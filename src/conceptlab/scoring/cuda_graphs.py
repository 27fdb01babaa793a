"""CUDA graphs of the training pass, one pair for each bucket size, in one bounded memory pool."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_POOL_GROWTH = 1.25
"""No graph is captured once the pool exceeds this multiple of the largest graph's memory."""
Pass = Callable[[], None]
RunBucket = Callable[[Tensor, Tensor, Tensor], Tensor]


class GraphRecorder:
    """The allocator reuses a block only on its own stream, so all captures share one stream."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.pool_bytes = 0

    def record_passes(self, *passes: Pass) -> list[Pass]:
        """Run `passes` once to warm up, and return a function that replays each."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the other stream's cached blocks are of no use on this one
        with torch.cuda.stream(self._stream):
            for function in passes:
                function()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # a capture cannot return cached blocks to the driver
            reserved_bytes = torch.cuda.memory_reserved()
            replays = [*map(self._capture_pass, passes)]
        torch.cuda.synchronize()
        self.pool_bytes += torch.cuda.memory_reserved() - reserved_bytes
        return replays

    def _capture_pass(self, function: Pass) -> Pass:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            function()
        except BaseException:
            with suppress(RuntimeError):  # it would hide the cause, such as lack of memory
                graph.capture_end()
            raise
        graph.capture_end()
        return graph.replay


class _Graph(NamedTuple):
    inputs: tuple[Tensor, Tensor, Tensor]
    states: Tensor
    state_gradient: Tensor
    weight_gradient: Tensor
    forward: Pass
    backward: Pass


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graph: _Graph, *inputs: Tensor) -> Tensor:
        context.graph = graph
        for buffer, values in zip(graph.inputs, inputs, strict=True):
            buffer.copy_(values)
        graph.forward()
        return graph.states.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        context.graph.state_gradient.copy_(gradient)
        context.graph.backward()
        return None, None, None, context.graph.weight_gradient.clone()


class GraphCache:
    """Replays `run(queries, keys, weights)` and its gradient with respect to `weights`.

    Graphs keep their inputs and outputs in shared buffers outside the pool, so each can use all of
    the pool. A forward replay must therefore be followed by its own backward replay.
    """

    def __init__(self, max_nodes: int, create_recorder: Callable[[], Any] = GraphRecorder) -> None:
        self.max_nodes, self._create_recorder = max_nodes, create_recorder
        self._graphs: dict[int, _Graph] = {}
        self._buffers: dict[str, Tensor] = {}
        self._recorder: Any = None
        self._max_pool_bytes = 0.0

    def run_bucket(
        self, run: RunBucket, queries: Tensor, keys: Tensor, weights: Tensor, has_lora: bool
    ) -> Tensor:
        """Without `has_lora`, `weights` has a row for each node."""
        bucket = queries.shape[1]
        if bucket <= self.max_nodes and bucket not in self._graphs:
            if not self._graphs:  # the largest is first, so that the others fit into its blocks
                self._recorder = self._create_recorder()
                self._capture_graph(self.max_nodes, run, weights, has_lora)
                self._max_pool_bytes = MAX_POOL_GROWTH * self._recorder.pool_bytes
            if bucket not in self._graphs and self._recorder.pool_bytes <= self._max_pool_bytes:
                self._capture_graph(bucket, run, weights, has_lora)
        if bucket not in self._graphs:
            return run(queries, keys, weights)
        return _Replay.apply(self._graphs[bucket], queries, keys, weights)

    @property
    def has_pool(self) -> bool:
        return self._recorder is not None

    def release(self) -> None:
        """Free all graphs, and capture no more."""
        self._graphs, self._buffers, self._recorder, self.max_nodes = {}, {}, None, 0

    def _get_buffer(self, name: str, like: Tensor) -> Tensor:
        """Return the first rows of a shared buffer, which the largest graph allocates."""
        if name not in self._buffers:
            self._buffers[name] = torch.zeros_like(like)
        return self._buffers[name][: len(like)]

    def _capture_graph(self, bucket: int, run: RunBucket, weights: Tensor, has_lora: bool) -> None:
        like = weights if has_lora else weights[:1].expand(bucket, -1)
        static_weights = self._get_buffer("weights", like).detach().requires_grad_()
        weight_gradient = self._get_buffer("weight_gradient", like)
        nodes = torch.arange(bucket, dtype=torch.int32, device=weights.device)
        queries = nodes.new_zeros(2, bucket, dtype=torch.long)
        inputs = queries, torch.stack([nodes, nodes + 1, 0 * nodes]), static_weights
        outputs: list[Tensor] = []
        buffers: list[Tensor] = []

        @torch.enable_grad()
        def run_forward() -> None:
            outputs[:] = [run(*inputs)]
            if not buffers:  # during the warm-up, so not in the pool
                buffers.extend(self._get_buffer(n, outputs[0]) for n in ("states", "gradient"))
            buffers[0].copy_(outputs[0].detach())

        def run_backward() -> None:
            weight_gradient.copy_(torch.autograd.grad(outputs.pop(), static_weights, buffers[1])[0])

        replays = self._recorder.record_passes(run_forward, run_backward)
        self._graphs[bucket] = _Graph(inputs, buffers[0], buffers[1], weight_gradient, *replays)
