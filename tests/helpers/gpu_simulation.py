"""Compile the backend's Triton kernels for a named GPU, on a machine that has none.

The model consists of fake tensors, so no kernel runs. This finds errors of tracing, lowering and
Triton, and each kernel's shared memory. It replaces internals of torch, so it needs a process of
its own: `python -m helpers.gpu_simulation CAPABILITY HEAD_DIM [windowed]` prints a JSON object.
"""

import copy
import json
import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._subclasses import FakeTensor
from torch.nn.attention import flex_attention
from torch.utils import _triton
from torch.utils._pytree import tree_map
from triton.backends.compiler import GPUTarget

from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.flex_attention import needs_small_tiles
from helpers.activations import RANK, count_saved_bytes, create_fake_model

# A block's shared memory by compute capability, from the CUDA C++ Programming Guide.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
NODE_COUNT, KEY_COUNT = 192, 4096
GPU = torch.device("cuda:0")


def simulate_gpu(capability):
    """Return a dictionary that receives the shared memory of each kernel that is compiled."""
    properties = SimpleNamespace(
        name=f"sm_{capability}",
        gcnArchName=f"sm_{capability}",
        major=capability // 10,
        minor=capability % 10,
        multi_processor_count=108,
        total_memory=80 * 10**9,
        warp_size=32,
        regs_per_multiprocessor=65_536,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        L2_cache_size=50 * 2**20,
        shared_memory_per_block=49_152,
        shared_memory_per_block_optin=SHARED_MEMORY_BYTES[capability],
        shared_memory_per_multiprocessor=SHARED_MEMORY_BYTES[capability] + 1024,
    )
    replacements = {
        "get_device_properties": lambda *_: properties,
        "get_device_capability": lambda *_: divmod(capability, 10),
        "get_device_name": lambda *_: properties.name,
        "current_device": lambda: 0,
        "is_bf16_supported": lambda *_, **__: True,
    }
    for name, function in replacements.items():
        setattr(torch.cuda, name, function)
        for interface in (CudaInterface, CudaInterface.Worker):
            setattr(interface, name, staticmethod(function))
    CudaInterface.device = staticmethod(lambda *_: nullcontext())
    CudaInterface.is_available = staticmethod(lambda: True)
    _triton.has_triton.cache_clear()
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0)
    )

    from torch._inductor.runtime import triton_helpers, triton_heuristics

    shared_bytes = {}

    def compile_without_loading(autotuner, *args, **kwargs):
        autotuner._precompile_worker()
        sizes = [result.kernel.metadata.shared for result in autotuner.compile_results]
        shared_bytes[f"{len(shared_bytes)}:{autotuner.fn.__name__}"] = min(sizes)

    triton_helpers.set_driver_to_gpu = lambda: None
    triton_heuristics.CachingAutotuner.precompile = compile_without_loading
    flex_attention._validate_device = lambda *_: None
    torch._inductor.config.force_disable_caches = True
    torch._inductor.config.use_static_triton_launcher = False
    torch._functorch.config.force_non_lazy_backward_lowering = True
    return shared_bytes


def move_to_gpu(value):
    if isinstance(value, torch.device):
        return GPU
    if isinstance(value, FakeTensor):
        with value.fake_mode:
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=GPU)
    return value


def compile_graph(graph, inputs):
    """Trace on the CPU, since autograd needs a real device, and generate code for the GPU."""

    def compile_inner(module, examples, **options):
        moved = copy.deepcopy(module)
        for submodule in moved.modules():
            for node in submodule.graph.nodes:
                node.args, node.kwargs = tree_map(move_to_gpu, (node.args, node.kwargs))
                if "val" in node.meta:
                    node.meta["val"] = tree_map(move_to_gpu, node.meta["val"])
            submodule.recompile()
        compile_fx_inner(moved, [move_to_gpu(example) for example in examples], **options)
        return make_boxed_func(module.forward)

    return compile_fx(graph, inputs, inner_compile=compile_inner)


def compile_layer(capability, head_dim, is_windowed):
    """Compile a layer of Llama-3-8B's width, or Gemma 2's with its window and soft cap."""
    shared_bytes = simulate_gpu(capability)
    torch.use_deterministic_algorithms(True)
    heads = {"num_attention_heads": 4096 // head_dim, "num_key_value_heads": 1024 // head_dim}
    model_type = "gemma2" if is_windowed else "llama"
    with create_fake_model(model_type, 1, head_dim=head_dim, **heads) as (model, layout):
        model.model.norm = torch.nn.Identity()  # it is outside the layer, and is not compiled
        backend = CompiledBackend(model, layout, compile_graph)
        backend._has_small_tiles = needs_small_tiles(GPU, head_dim * model.dtype.itemsize)
        matrices = torch.zeros(sum(layout.widths), RANK, dtype=model.dtype, requires_grad=True)
        queries = torch.zeros(2, NODE_COUNT, dtype=torch.long)
        keys = torch.zeros(3, NODE_COUNT, dtype=torch.int32)
        backend._run_bucket(True, queries, keys, matrices)
        saved_bytes = count_saved_bytes(
            lambda: backend._run_bucket(True, queries, keys, matrices), [model, matrices]
        )
        training_kernel_count = len(shared_bytes)
        with torch.no_grad():
            keys = torch.zeros(3, KEY_COUNT, dtype=torch.int32)
            cache, indices = backend._extend_cache({}, KEY_COUNT), torch.arange(NODE_COUNT)
            backend._run_bucket(True, queries, keys, matrices.detach(), cache, indices)
    return {
        "shared_bytes": shared_bytes,
        "max_shared_bytes": SHARED_MEMORY_BYTES[capability],
        "training_kernel_count": training_kernel_count,
        "node_bytes": saved_bytes / NODE_COUNT,
    }


if __name__ == "__main__":
    print(json.dumps(compile_layer(int(sys.argv[1]), int(sys.argv[2]), "windowed" in sys.argv)))
