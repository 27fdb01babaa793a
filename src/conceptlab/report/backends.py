"""Whether the models that a report compares were computed by different backends."""

import re
from collections import Counter

from conceptlab.config.sweep import group_competing_points
from conceptlab.report.results import Plan, Results


def describe_mixed_backends(plan: Plan, results: Results) -> list[str]:
    """Return, for each rule whose compared jobs used several backends, their descriptions."""
    conditions = [
        [results.select_point(name) for name in names]
        for names in group_competing_points(plan.points)
    ]
    texts = []
    for condition in conditions or [[results]]:
        jobs = {r.get("key", id(r)): r for point in condition for r in point.provenance_records}
        counts: dict[str, Counter[str]] = {}
        for record in jobs.values():
            if "variant" in record["settings"].get("identity", {}) and record.get("backend"):
                counts.setdefault(record["rule"], Counter())[record["backend"]] += 1
        for rule, backends in sorted(counts.items()):
            # What follows the name says why or how that backend ran.
            if len({re.split(r"\W", text)[0] for text in backends}) > 1:
                parts = (f'"{text}" in {count} job(s)' for text, count in sorted(backends.items()))
                texts.append(f"{rule} ran on {' and on '.join(parts)}")
    return texts
