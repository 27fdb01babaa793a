"""The memory, time and GPUs that a rule's jobs request from a cluster."""

from collections.abc import Callable
from typing import Any

from conceptlab.config.study import Compute
from conceptlab.pipeline.costs import CostModel


def build_resources(
    compute: Compute, get_cost_model: Callable[[], CostModel] | None, uses_gpu: bool
) -> dict[str, Any]:
    """Return a rule's cluster resources. Memory and time grow with each retry.

    `get_cost_model` is None inside an allocation.
    """

    def estimate_request(rulename: str, wildcards: Any) -> tuple[float, float]:
        if not get_cost_model:
            return 0, 0  # the allocation has been granted
        return get_cost_model().estimate_request(rulename, dict(wildcards.items()))

    def get_memory(wildcards: Any, rulename: str, attempt: int) -> int:
        return round(estimate_request(rulename, wildcards)[0] * (1 + (attempt - 1) / 2))

    def get_runtime(wildcards: Any, rulename: str, attempt: int) -> int:
        return max(1, round(estimate_request(rulename, wildcards)[1])) * attempt

    def get_gpu_count(wildcards: Any, input: Any, rulename: str) -> int:
        count = 1 if rulename == "ask_for_synonyms" else compute.gpus_per_job
        return count if compute.gpu and input.get("model") else 0

    # A profile limits `slot` to 1, so that the jobs of a group take turns in one allocation.
    resources = {"mem_mb": get_memory, "runtime": get_runtime, "slot": 1}
    return resources | ({"gpu": get_gpu_count} if uses_gpu else {})
