"""Context-free synonyms and hypernyms."""

import pandas as pd

from conceptlab.concepts import lexicon
from conceptlab.concepts.offensive import list_common_names
from conceptlab.concepts.sets import Candidates, build_slots


def propose_candidates(targets: pd.DataFrame, relation: str = "synonyms") -> Candidates:
    """Return the lemmas of each target's senses, or of their hypernyms, in sense order."""
    return [
        [
            name
            for sense in lexicon.get_senses(slot.lemma, slot.pos)
            # NLTK gives related senses in an order that differs from run to run.
            for synset in (sorted(sense.hypernyms()) if relation == "hypernyms" else [sense])
            for name in list_common_names(synset)
        ]
        for slot in build_slots(targets)
    ]
