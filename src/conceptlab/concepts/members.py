"""From one target's proposal to the members of its set, and their weights."""

from collections.abc import Mapping
from typing import NamedTuple

from conceptlab.concepts.proposals import InvalidItem, Proposal, VerbatimWord
from conceptlab.concepts.rejections import SOURCE_FAILURE, Rejections
from conceptlab.languages.slot import OFFENSIVE, Slot


class ConceptSet(NamedTuple):
    members: list[str] | None
    weights: list[float] | None = None
    is_verbatim: bool = False
    """Some substitute has skipped the filter."""


def select_members(
    slot: Slot, proposal: Proposal, limit: int, use_filter: bool | None, rejections: Rejections
) -> ConceptSet:
    """Return the target, then distinct valid substitutes by descending weight, `limit` in all.

    The target has the weight that `proposal` gives it, or else its heaviest substitute's.
    """
    if proposal is None or (
        proposal and use_filter is not False and all(isinstance(w, InvalidItem) for w in proposal)
    ):
        rejections.add("target", SOURCE_FAILURE, slot.word)
        return ConceptSet(None)
    weights = proposal if isinstance(proposal, Mapping) else {}
    members: dict[str, tuple[str, float]] = {}
    target, target_weight, has_verbatim_word = slot.word.lower(), None, False
    for candidate in sorted(proposal, key=lambda word: -weights.get(word, 1)):
        weight = weights.get(candidate, 1.0)
        if candidate.strip().lower() == target:
            target_weight = weight if target_weight is None else target_weight
            continue
        is_verbatim = isinstance(candidate, VerbatimWord) if use_filter is None else not use_filter
        member, cause = _fit_candidate(slot, candidate, is_verbatim)
        if member and not weight:
            cause = "its weight is 0"
        elif member and member.lower() in members:
            cause = "a duplicate"
        elif member and len(members) + 1 == limit:
            cause = "past sets.max_members"
        elif member:
            members[member.lower()] = member, weight
            has_verbatim_word |= is_verbatim
            continue
        shown = "…" if cause == OFFENSIVE else candidate  # the examples are published
        rejections.add("member", cause, f"{shown} (for {slot.word})")
    kept_weights = [weight for _, weight in members.values()]
    if target_weight is None or not members:
        target_weight = max(kept_weights, default=1.0)
    return ConceptSet(
        [slot.word, *(member for member, _ in members.values())],
        [target_weight, *kept_weights] if weights else None,
        has_verbatim_word,
    )


def _fit_candidate(slot: Slot, candidate: str, is_verbatim: bool) -> tuple[str | None, str]:
    """Return the member, or None and the cause."""
    if is_verbatim:
        return " ".join(candidate.split()) or None, "empty"
    if isinstance(candidate, InvalidItem):
        return None, "a refusal or prompt fragment"
    return slot.fit_candidate(candidate)
