"""A user's own vocabulary."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from conceptlab.concepts.proposals import Proposal, VerbatimWord

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    *,
    path: Annotated[
        list[Path], Field(description="A file, directory or glob with `word` and `substitutes`.")
    ],
) -> list[Proposal]:
    """Terms from a thesaurus."""
    from conceptlab.concepts.set_files import build_proposal
    from conceptlab.concepts.thesaurus import load_thesaurus

    thesaurus = load_thesaurus(path)
    terms = map(thesaurus.find_term, targets.word)
    return [build_proposal(thesaurus.entries[term], VerbatimWord) if term else [] for term in terms]
