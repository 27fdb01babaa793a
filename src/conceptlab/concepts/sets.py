"""From a source's raw candidates to concept sets."""

from collections.abc import Sequence

import pandas as pd

from conceptlab.concepts.lexicon import has_ambiguous_number
from conceptlab.concepts.slots import Slot
from conceptlab.concepts.targets import check_parts_of_speech, get_penn_tags
from conceptlab.config.concepts import Sets
from conceptlab.errors import InputError

# For each target: what the source proposes, or None where it failed or has no entry.
Candidates = Sequence[Sequence[str] | None]


def build_slots(targets: pd.DataFrame) -> list[Slot]:
    spans = list(zip(targets.sentence, targets.start, targets.end, strict=True))
    for sentence, start, end in spans:
        if not 0 <= start < end <= len(sentence):
            raise InputError(f"Characters {start} to {end} are not a word of {sentence!r}.")
    kinds = list(targets.pos) if "pos" in targets else ["NOUN"] * len(spans)
    check_parts_of_speech(dict.fromkeys(kinds))
    tagged = {
        (sentence, start)
        for (sentence, start, end), pos in zip(spans, kinds, strict=True)
        if pos != "NOUN" or has_ambiguous_number(sentence[start:end].lower())
    }
    all_tags = get_penn_tags(sorted(sentence for sentence, _ in tagged))
    tags = {span: all_tags.get(span, "") for span in tagged}
    return [
        Slot.from_span(sentence, int(start), int(end), pos, tags.get((sentence, start), ""))
        for (sentence, start, end), pos in zip(spans, kinds, strict=True)
    ]


def build_sets(targets: pd.DataFrame, candidates: Candidates, settings: Sets) -> pd.DataFrame:
    """Add `members`: the target and its fitting substitutes, or None where the source failed."""
    failed = sum(proposed is None for proposed in candidates)
    if failed > settings.max_failed_share * len(targets):
        example = targets.iloc[list(candidates).index(None)]
        raise InputError(
            f"The source has no usable answer for {failed} of {len(targets)} targets, more than "
            f"{settings.max_failed_share:.0%}. One is "
            f"{example.sentence[example.start : example.end]!r} in {example.sentence!r}."
        )
    members = [
        None if proposed is None else slot.select_members(proposed, settings.max_members)
        for slot, proposed in zip(build_slots(targets), candidates, strict=True)
    ]
    return targets.assign(members=pd.Series(members, index=targets.index, dtype=object))
