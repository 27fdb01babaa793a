"""The resources that a profile sets once for all rules that run a model."""

from collections.abc import Collection
from typing import Any

from snakemake.resources import Resources

from conceptlab.errors import InputError
from conceptlab.pipeline.snakemake.rules import list_stage_rules

GPU_PREFIX = "gpu_job_"
_AMOUNTS = ("mem_mb", "disk_mb", "runtime", "gpu")


def select_gpu_resources(default_resources: Any) -> dict[str, Any]:
    """Return the default resources whose names have `GPU_PREFIX`, without that prefix."""
    return {
        name.removeprefix(GPU_PREFIX): resource.with_name(name.removeprefix(GPU_PREFIX))
        for name, resource in default_resources.items()
        if name.startswith(GPU_PREFIX)
    }


def _list_gpu_rules(workflow: Any) -> list[Any]:
    return [rule for rule in list_stage_rules(workflow) if "gpu" in rule.resources]


def apply_gpu_resources(workflow: Any) -> None:
    """Call this after the last rule. A rule's own `set-resources` take precedence."""
    settings = workflow.resource_settings
    shared = Resources(select_gpu_resources(settings._parsed_default_resources))
    for rule in _list_gpu_rules(workflow):
        rule.resources.update(shared)
        rule.resources.update(settings._parsed_overwrite_resources.get(rule.name, {}))


def check_gpu_resources(workflow: Any, pending_rules: Collection[str]) -> None:
    """Raise if the profile places GPU rules one by one, and omits one of `pending_rules`."""
    settings = workflow.resource_settings
    defaults, overrides = settings._parsed_default_resources, settings._parsed_overwrite_resources
    shared = select_gpu_resources(defaults)
    if "slurm_partition" in shared:
        return
    rules = [rule.name for rule in _list_gpu_rules(workflow)]
    names = {
        name
        for rule in rules
        for name, resource in overrides.get(rule, {}).items()
        if name not in (*_AMOUNTS, *shared) and resource.raw != defaults.get(name).raw
    }
    omitted = [r for r in rules if r in pending_rules and names - {*overrides.get(r, {})}]
    if omitted:
        raise InputError(
            f"The profile's `set-resources` sets {', '.join(sorted(names))} for some GPU rules, "
            f"but not for {', '.join(omitted)}. Remove these rules from `set-resources`, and set "
            f"{', '.join(GPU_PREFIX + name for name in sorted(names))} once under "
            "`default-resources`, as conceptlab's slurm/config.yaml does."
        )
