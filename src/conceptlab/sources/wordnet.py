"""Context-free synonyms and hypernyms."""

from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(
    targets: pd.DataFrame,
    *,
    relation: Annotated[
        Literal["synonyms", "hypernyms"],
        Field(description="The other names of each sense, or the names of the senses above it."),
    ] = "synonyms",
) -> list[list[str]]:
    """Words from WordNet 3.0, in sense order."""
    from conceptlab.concepts.sets import build_slots
    from conceptlab.languages.english import lexicon
    from conceptlab.languages.english.offensive import list_common_names

    @cache
    def list_names(lemma: str, pos: str) -> list[str]:
        return [
            name
            for sense in lexicon.get_senses(lemma, pos)
            # NLTK gives related senses in an order that differs from run to run.
            for synset in (sorted(sense.hypernyms()) if relation == "hypernyms" else [sense])
            for name in list_common_names(synset)
        ]

    return [[*list_names(slot.lemma, slot.pos)] for slot in build_slots(targets)]
