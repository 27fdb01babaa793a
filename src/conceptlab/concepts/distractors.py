"""Random words to rank against each held-out substitute."""

from random import Random

import pandas as pd

from conceptlab.concepts.sets import build_slots
from conceptlab.concepts.sources.random import sample_words

DISTRACTORS_PER_MEMBER = 8
COLUMNS = ["source", "domain", "split", "sentence", "start", "word", "member", "distractor"]


def sample_distractors(sets: pd.DataFrame) -> pd.DataFrame:
    """Return one row per pair of a held-out substitute and an unrelated word of its frequency."""
    sets = sets[(sets.split != "train") & sets.members.notna()]
    rows = []
    for target, slot in zip(sets.itertuples(), build_slots(sets), strict=True):
        generator = Random(f"distractors {target.sentence} {target.start}")
        words = sample_words(slot, target.members, DISTRACTORS_PER_MEMBER, generator)
        names = (
            target.source,
            target.domain,
            target.split,
            target.sentence,
            target.start,
            slot.word,
        )
        rows += [
            (
                *names,
                target.members[1 + index // DISTRACTORS_PER_MEMBER],
                slot.inflect_candidate(word),
            )
            for index, word in enumerate(words)
        ]
    return pd.DataFrame(rows, columns=COLUMNS)
