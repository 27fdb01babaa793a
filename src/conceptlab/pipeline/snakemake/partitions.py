"""The accounts, partitions and time limits of a SLURM cluster, against what a run asks for."""

import logging
import math
import re
import subprocess
from collections.abc import Iterator
from functools import cache
from typing import Any

from snakemake_executor_plugin_slurm.accounts import validate_account
from snakemake_interface_common.exceptions import WorkflowError

from conceptlab.pipeline.costs import MIN_REQUEST_MINUTES, REQUEST_MARGIN


@cache
def query_time_limits() -> dict[str, float]:
    """Return each partition's limit in minutes. The default partition is also under ""."""
    command = ["sinfo", "--all", "--noheader", "--format=%P %l"]
    limits: dict[str, float] = {}
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        name, limit = line.split()
        minutes = _parse_minutes(limit) if limit[0].isdigit() else math.inf
        limits |= dict.fromkeys([name.removesuffix("*"), *[""] * name.endswith("*")], minutes)
    return limits


def _parse_minutes(text: str) -> int:
    """sinfo prints [[days-]hours:]minutes:seconds. The plugin's parser takes 30:00 for hours."""
    minutes, hours, days = [*map(int, re.split("[-:]", text)[-2::-1]), 0, 0][:3]
    return minutes + 60 * (hours + 24 * days)


def _is_on_other_cluster(job: Any) -> bool:
    return any(map(job.resources.get, ("cluster", "clusters", "slurm_cluster")))


def get_time_limit(job: Any) -> float:
    """Return the longest limit, in minutes, of the partitions that `job` names."""
    names = str(job.resources.get("slurm_partition") or "").split(",")
    limits = {} if _is_on_other_cluster(job) else query_time_limits()
    return max(limits.get(name, math.inf) for name in names)


@cache
def check_placement(accounts: str, partitions: str) -> list[str]:
    """Return an error for each account and partition that SLURM refuses."""
    errors = []
    try:
        for account in accounts.replace(",", " ").split():
            validate_account(account, logging.getLogger(__name__))
    except WorkflowError as error:
        errors.append(f"The profile's slurm_account={accounts!r} cannot be used. {error}")
    known = [*filter(None, query_time_limits())]
    if known and not set(known).issuperset(filter(None, partitions.split(","))):
        errors.append(f"The profile's slurm_partition={partitions!r} is unknown. Choices: {known}.")
    return errors


def check_allocation(jobs: list[Any], time_factor: float = 1) -> Iterator[str]:
    """Check the allocation that runs `jobs` in turn.

    A request is cut to its partition's limit, so only the estimate without margins has to fit.
    """
    if _is_on_other_cluster(jobs[0]):
        return
    account, partition = (
        str(jobs[0].resources.get(name) or "") for name in ("slurm_account", "slurm_partition")
    )
    yield from check_placement(account, partition)
    requests = [job.resources.get("runtime") or 0 for job in jobs]
    minutes = [
        max(0, each - time_factor * MIN_REQUEST_MINUTES) / REQUEST_MARGIN for each in requests
    ]
    if sum(minutes) > (limit := get_time_limit(jobs[0])):
        count, rules = int(limit // max(minutes)), sorted({job.rule.name for job in jobs})
        remedy = f"lower `group-components` for them to {count}, or " * bool(count)
        yield (
            f"{len(jobs)} job(s) of {', '.join(rules)} in one allocation take about "
            f"{sum(minutes):.0f} minutes, and slurm_partition={partition!r} allows {limit:.0f}. "
            f"In the profile, {remedy}name a partition with a longer limit."
        )
