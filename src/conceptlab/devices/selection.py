"""Device, dtype and memory choices."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlab.devices.memory import MAX_DEQUANTIZED_MEMORY_FRACTION, ModelShape
from conceptlab.errors import InputError

CPU_TOKEN_BUDGET = 1024
# PyTorch sends fp32 matmuls to MKL, which does not use AVX-512 on AMD CPUs. Without AVX-512,
# oneDNN is no faster, and is slower on transposed weights.
USE_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def select_device_and_dtype(dtype_name: str | None = None) -> tuple[torch.device, torch.dtype]:
    """Return the compute device, and the dtype `dtype_name` or else the device's default."""
    if not torch.cuda.is_available():
        return torch.device("cpu"), getattr(torch, dtype_name or "float32")
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if dtype_name == "bfloat16" and not has_bfloat16:
        raise InputError(
            f"{torch.cuda.get_device_name()} has no bfloat16. Set `compute.dtype: float32`."
        )
    dtype_name = dtype_name or ("bfloat16" if has_bfloat16 else "float32")
    return torch.device("cuda", torch.cuda.current_device()), getattr(torch, dtype_name)


def initialize_gpu() -> None:
    """Verify that torch can use the claimed GPU, and select deterministic kernels."""
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"This job claimed CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}, but "
            f"torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use it: "
            f"{str(error).splitlines()[0]} Update the NVIDIA driver, install a torch build "
            "for this driver and GPU, or set `compute.gpu: false`."
        ) from None
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # cuDNN attention builds an execution plan for every new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` without a host synchronization."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def can_dequantize(model: Any) -> bool:
    """Return whether the dequantized weights of `model` leave most of its device free."""
    if model.device.type != "cuda":
        return True
    size = model.num_parameters() * model.dtype.itemsize
    return bool(size < MAX_DEQUANTIZED_MEMORY_FRACTION * _get_usable_bytes(model.device))


def estimate_token_budget(model: Any, is_compiled: bool = False) -> int:
    if model.device.type != "cuda":
        return CPU_TOKEN_BUDGET
    shards = (getattr(parameter, "_local_tensor", parameter) for parameter in model.parameters())
    # A trained weight also has a gradient and two moments.
    weight_bytes = sum(shard.nbytes for shard in shards) * (
        4 if model.get_input_embeddings().weight.requires_grad else 1
    )
    shape = ModelShape.from_config(model.config.to_dict())
    free_bytes = _get_usable_bytes(model.device) - weight_bytes
    return shape.fit_token_budget(free_bytes, model.dtype.itemsize, is_compiled)


def _get_usable_bytes(device: torch.device) -> float:
    total = torch.cuda.get_device_properties(device).total_memory
    return total * torch.cuda.get_per_process_memory_fraction(device)
