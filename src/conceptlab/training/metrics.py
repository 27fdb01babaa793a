"""Throughput, peak memory and model FLOP/s utilization (MFU)."""

import resource

import torch

from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import NodeCounts

# Dense bf16 TFLOP/s from NVIDIA's data sheets, by a substring of the device name.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def count_flops(base: ResidentModel, counts: NodeCounts) -> float:
    """Return the FLOPs of the projections: 2 per weight and node forward, and 2 or 4 backward."""
    weight_count = sum(p.in_features * p.out_features for p in base.layout.projections)
    passes = 3 if next(base.model.parameters()).requires_grad else 2
    return 2.0 * weight_count * (passes * counts.trained + counts.scored)


def reset_throughput(base: ResidentModel) -> None:
    base.node_counts.trained = base.node_counts.scored = 0
    base.compile_seconds = 0
    base.backend_descriptions.clear()
    if base.model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()


def summarize_throughput(
    base: ResidentModel, seconds: float, counts: NodeCounts | None = None
) -> dict[str, float | None]:
    """Return the metrics of `counts`, by default all that `base` has counted, over `seconds`."""
    counts, device = counts or base.node_counts, base.model.device
    peak_bytes, peak_tflops = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, None
    if device.type == "cuda":
        peak_bytes, name = torch.cuda.max_memory_allocated(), torch.cuda.get_device_name()
        peak_tflops = next((value for key, value in PEAK_TFLOPS.items() if key in name), None)
    tflops = count_flops(base, counts) / seconds / 1e12
    return {
        "trained_tokens": counts.trained,
        "scored_tokens": counts.scored,
        "tokens_per_second": round((counts.trained + counts.scored) / seconds, 1),
        "tflops_per_second": float(f"{tflops:.4g}"),
        "mfu": round(tflops / peak_tflops, 3) if peak_tflops else None,
        "peak_memory_gb": round(peak_bytes / 1e9, 2),
    }
