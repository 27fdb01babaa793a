"""Sets that the user brings, for targets at given offsets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from conceptlab.concepts.proposals import InvalidItem, Proposal

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    *,
    path: Annotated[
        list[Path],
        Field(
            description="A file, directory or glob with `sentence`, `start`, `end` and "
            "`substitutes`. `{domain}` stands for the domain's name."
        ),
    ],
) -> list[Proposal]:
    """Sets from a file."""
    from conceptlab.concepts.replies import is_invalid_item
    from conceptlab.concepts.set_files import build_proposal, clean_span, load_entries

    def mark_word(word: str) -> str:
        return InvalidItem(word) if is_invalid_item(word) else word

    entries = load_entries(path)
    spans = zip(targets.sentence, targets.start, targets.end, strict=True)
    found = (entries.get(clean_span(*span)) for span in spans)
    return [None if each is None else build_proposal(each, mark_word) for each in found]
