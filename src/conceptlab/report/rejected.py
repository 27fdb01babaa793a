"""The targets, members and file entries that each source's sets lack."""

from typing import Any

import pandas as pd

from conceptlab.concepts.rejections import ATTRIBUTE, UNCOVERED_CAUSES
from conceptlab.config.study import COMBINED, GOLD
from conceptlab.report.results import Results
from conceptlab.report.table import Table

RecordsBySet = dict[tuple[str, str], list[dict[str, Any]] | None]
"""By source and domain. None for an accepted result that has no counts."""


def read_rejections(results: Results) -> RecordsBySet:
    return {
        (each["wildcards"]["source"], each["wildcards"]["domain"]): each.get(ATTRIBUTE)
        for each in results.provenance_records
        if each.get("rule") == "build_sets" and each["wildcards"]["domain"] != GOLD
    }


def count_dropped_targets(rejections: RecordsBySet, source: str, domain: str) -> int | None:
    """Return None if the count is unknown: `combined` has only some of each domain's sentences."""
    count = sum(
        record["dropped"]
        for (own_source, own_domain), records in rejections.items()
        if own_source == source and domain in (own_domain, COMBINED)
        for record in records or []
        if record["cause"] in UNCOVERED_CAUSES
    )
    return None if count and domain == COMBINED else count


def build_rejected_table(rejections: RecordsBySet) -> Table:
    rows: list[tuple[object, ...]] = []
    for key, records in sorted(rejections.items()):
        if records is None:
            rows.append((*key, None, "not recorded", None, None))
        elif not records:
            rows.append((*key, None, "nothing dropped", 0, None))
        rows += [
            (*key, each["item"], each["cause"], each["dropped"], "; ".join(each["examples"]))
            for each in records or []
        ]
    columns = ["source", "domain", "item", "cause", "dropped", "examples"]
    caption = (
        "What each source's sets lack, over all splits. All sources of a domain share its targets. "
        "`filter: false` takes a source's members, and a file's targets, as they are."
    )
    frame = pd.DataFrame(rows, columns=columns, dtype=object)
    return Table("rejected", "Rejected targets and members", caption, frame)
