"""Sets that the user brings."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from conceptlab.concepts.replies import filter_invalid_items
from conceptlab.concepts.set_files import clean_span, read_entries


def propose_candidates(targets: pd.DataFrame, paths: Sequence[Path]) -> list[list[str] | None]:
    entries = read_entries(*paths)
    spans = zip(targets.sentence, targets.start, targets.end, strict=True)
    found = [entries.get(clean_span(*span)) for span in spans]
    return [None if items is None else filter_invalid_items(items) for items in found]
