"""The word pairs of `concept_ranking`, which targets make by swapping substitutes.

A swap of two targets gives two pairs with the same two words: each word is the member in its own
target's sentence and the distractor in the other's. A model that ignores the context wins exactly
one of them, whichever word it prefers.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from conceptlab.concepts.sets import build_slots
from conceptlab.languages.slot import Slot

MAX_BLOCK_SIZE = 128  # targets in one assignment problem, which takes cubic time
TARGET_COLUMNS = ["source", "domain", "split", "sentence", "start"]
COLUMNS = [*TARGET_COLUMNS, "word", "member", "distractor", "swap"]


class _Target(NamedTuple):
    key: tuple[Any, ...]
    """The values of `TARGET_COLUMNS`."""
    slot: Slot
    substitutes: Sequence[str]
    related_words: set[str]


def select_ranked_sets(sets: pd.DataFrame) -> pd.DataFrame:
    """Return the held-out targets that have a substitute."""
    has_substitute = [members is not None and len(members) > 1 for members in sets.members]
    return sets[(sets.split != "train") & np.array(has_substitute, bool)]


def sample_distractors(sets: pd.DataFrame, pair_count: int) -> pd.DataFrame:
    """Return `pair_count` rows, an even number, for each held-out target that has a partner.

    Partners share their source, domain, split and word form. The rows of a swap share `swap`.
    """
    sets = select_ranked_sets(sets).sort_values(TARGET_COLUMNS)
    classes: dict[tuple[Any, ...], list[_Target]] = {}
    keys = sets[TARGET_COLUMNS].itertuples(index=False, name=None)
    separators = sets.get("separator", [""] * len(sets))  # precedes a whole text's sentence
    for key, slot, members, separator in zip(
        keys, build_slots(sets), sets.members, separators, strict=True
    ):
        source, domain, split, sentence, start = key
        # The previous character decides the tokens: " dog" and "dog" have different ones.
        name = (source, domain, split, slot.form, (separator + sentence[:start])[-1:])
        target = _Target(key, slot, [*members[1:]], slot.list_related_words(members))
        classes.setdefault(name, []).append(target)
    rows: list[tuple[Any, ...]] = []
    for name, targets in classes.items():
        generator = Random(f"distractors {name[2:]}")
        generator.shuffle(targets)
        block_count = math.ceil(len(targets) / MAX_BLOCK_SIZE)
        for block in (targets[index::block_count] for index in range(block_count)):
            for target, member, distractor in _swap_substitutes(block, pair_count, generator):
                rows.append((*target.key, target.slot.word, member, distractor, len(rows) // 2))
    return pd.DataFrame(rows, columns=COLUMNS).astype({"start": int, "swap": int})


def _swap_substitutes(
    targets: Sequence[_Target], pair_count: int, generator: Random
) -> Iterator[tuple[_Target, str, str]]:
    """Yield each swap's two pairs in turn, as a target, its member and the distractor."""
    offers = [[_list_offers(giver, receiver) for receiver in targets] for giver in targets]
    has_offer = np.array([[bool(words) for words in row] for row in offers])
    use_counts: Counter[tuple[int, str]] = Counter()

    def choose_offer(giver: int, receiver: int) -> str:
        word = min(
            offers[giver][receiver], key=lambda w: (use_counts[giver, w], generator.random())
        )
        use_counts[giver, word] += 1
        return word

    for first, second in _match_partners(has_offer & has_offer.T, pair_count // 2, generator):
        words = choose_offer(first, second), choose_offer(second, first)
        yield targets[first], words[0], words[1]
        yield targets[second], words[1], words[0]


def _list_offers(giver: _Target, receiver: _Target) -> list[str]:
    """Return the substitutes of `giver` that are grammatical but wrong for `receiver`."""
    if giver.slot.word.lower() in receiver.related_words:
        return []
    return [
        word
        for word in giver.substitutes
        if word.lower() not in receiver.related_words and receiver.slot.matches_article(word)
    ]


def _match_partners(
    is_compatible: np.ndarray, round_count: int, generator: Random
) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of `round_count` permutations, so each index is in two per round.

    The permutations have no fixed point, and cover the largest set of indices that allows one.
    """
    # A fixed point stands for an index without a partner.
    costs = np.where(is_compatible, 0, np.inf)
    np.fill_diagonal(costs, 1)
    rows, columns = linear_sum_assignment(costs)
    indices = rows[rows != columns]
    costs = costs[np.ix_(indices, indices)]
    np.fill_diagonal(costs, np.inf)
    noise = np.random.default_rng(generator.getrandbits(64))
    for _ in range(round_count):
        rows, columns = linear_sum_assignment(costs + noise.random(costs.shape))
        costs[rows, columns] += 1  # later rounds prefer new partners
        costs[columns, rows] += 1
        yield from zip(indices[rows].tolist(), indices[columns].tolist(), strict=True)
