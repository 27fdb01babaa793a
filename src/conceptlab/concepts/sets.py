"""From a source's raw candidates to concept sets."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from conceptlab.concepts.members import select_members
from conceptlab.concepts.proposals import validate_proposals
from conceptlab.concepts.rejections import ATTRIBUTE, Rejections
from conceptlab.concepts.targets import check_parts_of_speech
from conceptlab.config.concepts import Sets
from conceptlab.errors import InputError
from conceptlab.languages.column import get_table_language
from conceptlab.languages.grammar import create_slots
from conceptlab.languages.pipelines import reuse_documents
from conceptlab.languages.slot import Slot


def build_slots(targets: pd.DataFrame) -> list[Slot]:
    spans = list(zip(targets.sentence, targets.start, targets.end, strict=True))
    for sentence, start, end in spans:
        if not 0 <= start < end <= len(sentence):
            raise InputError(f"Characters {start} to {end} are not a word of {sentence!r}.")
    kinds = list(targets.pos) if "pos" in targets else ["NOUN"] * len(spans)
    check_parts_of_speech(dict.fromkeys(kinds))
    rows = zip(spans, kinds, strict=True)
    return create_slots(
        [(sentence, int(start), int(end), pos) for (sentence, start, end), pos in rows],
        get_table_language(targets),
    )


def build_sets(
    targets: pd.DataFrame,
    propose: Callable[..., Any],
    settings: Sets,
    use_filter: bool | None = None,
    **inputs: pd.DataFrame,
) -> pd.DataFrame:
    """Add `members` and `weights` from the source `propose`, and put what was dropped in `attrs`.

    `inputs` has the table of the source's upstream stage, if it has one.
    """
    rejections = Rejections()
    if "like" in inputs and "weights" not in inputs["like"]:
        inputs["like"] = inputs["like"].assign(weights=None)
    with reuse_documents():  # a source may build slots too
        slots = build_slots(targets)
        words = [slot.word for slot in slots]
        # The source gets a copy, without the gold file's answers.
        rows = targets.drop(columns="gold", errors="ignore").assign(word=words)
        proposals = validate_proposals(propose(rows, *inputs.values()), words)
    sets = [
        select_members(slot, proposal, settings.max_members, use_filter, rejections)
        for slot, proposal in zip(slots, proposals, strict=True)
    ]
    failed = [index for index, each in enumerate(sets) if each.members is None]
    if len(failed) > settings.max_failed_share * len(targets):
        raise InputError(
            f"The source has no usable answer for {len(failed)} of {len(targets)} targets, more "
            f"than {settings.max_failed_share:.0%}. One is {words[failed[0]]!r} in "
            f"{targets.sentence.iloc[failed[0]]!r}."
        )
    table = targets.drop(columns="verbatim", errors="ignore").assign(
        members=pd.Series([each.members for each in sets], targets.index, object),
        weights=pd.Series([each.weights for each in sets], targets.index, object),
    )
    if any(is_verbatim := [each.is_verbatim for each in sets]):
        table["verbatim"] = is_verbatim
    # A table that already has sets holds another source's records.
    earlier = [] if "members" in targets else targets.attrs.get(ATTRIBUTE, [])
    table.attrs = {ATTRIBUTE: [*earlier, *rejections.list_records()]}
    return table
