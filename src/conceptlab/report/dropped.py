"""What was read, and what was left out."""

import pandas as pd

from conceptlab.report.table import Table


def build_dropped_table(name: str, counts: pd.DataFrame) -> Table:
    rows = [
        (each["data"], each["read"], cause, count)
        for each in counts.to_dict("records")
        for cause, count in (each["dropped"] or {"nothing dropped": 0}).items()
    ]
    caption = (
        "Labelled data counts rows. A corpus counts the documents read, and the sentences or whole "
        "texts passed over until every split was full."
    )
    frame = pd.DataFrame(rows, columns=["data", "read", "cause", "dropped"])
    return Table(name, "Dropped data", caption, frame)
