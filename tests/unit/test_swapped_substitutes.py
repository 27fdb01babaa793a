"""The distractors of `concept_ranking` and the source `shuffled`: other targets' substitutes."""

from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch

import conceptlab
from conceptlab.concepts import distractors
from conceptlab.concepts.distractors import sample_distractors, select_ranked_sets
from conceptlab.concepts.sets import build_slots
from conceptlab.evaluation.metric_values import average_by_target
from conceptlab.evaluation.model_under_test import ModelUnderTest
from conceptlab.metrics.concept_ranking import score_rows
from conceptlab.scoring.scorer import Scorer
from helpers.model_fixtures import create_tiny_model, read_example_lines

PAIR_COUNT = 12
TARGET = ["sentence", "start"]
EXTRA_SENTENCES = [
    "Cars need an engine and a driver.",
    'Doctors call it an illness, and "trouble" is the word.',
    "Houses have an entrance (doors) for people.",
]


@pytest.fixture(scope="module")
def sets():
    sentences = [*read_example_lines("science")[:45], *EXTRA_SENTENCES]
    targets = conceptlab.find_targets(sentences, parts_of_speech=["NOUN", "VERB", "ADJ"])
    splits = {s: ("train", "validation", "test")[n % 3] for n, s in enumerate(sentences[:45])}
    return conceptlab.concept_sets(targets, "wordnet", max_members=5).assign(
        source="wordnet", domain="science", split=[splits.get(s, "test") for s in targets.sentence]
    )


@pytest.fixture(scope="module")
def pairs(sets):
    return sample_distractors(sets, PAIR_COUNT)


@pytest.mark.parametrize("block_size", [5, 128])
def test_any_lookup_table_is_at_chance_by_pair_and_by_target(sets, block_size, monkeypatch):
    monkeypatch.setattr(distractors, "MAX_BLOCK_SIZE", block_size)
    pairs = sample_distractors(sets, PAIR_COUNT)
    assert pairs.member.str.contains(" ").any()
    assert set(pairs.split) == {"validation", "test"}
    for seed in range(20):
        generator = Random(seed)
        table = {word: generator.randrange(2 + seed**2) for word in sorted(set(pairs.member))}
        margins = pairs.member.map(table) - pairs.distractor.map(table)
        for _, rows in pairs.assign(win=(1 + np.sign(margins)) / 2).groupby("split"):
            assert rows.win.mean() == 0.5
            assert rows.groupby(TARGET).win.mean().mean() == pytest.approx(0.5, abs=1e-12)


def test_distractors_fit_the_slot_and_are_not_in_its_set(sets, pairs):
    targets = sets.assign(slot=build_slots(sets))[[*TARGET, "members", "slot"]]
    rows = pairs.merge(targets)
    assert {"a", "an", None} == {slot.article for slot in rows.slot}
    for row in rows.itertuples():
        assert row.member in row.members[1:]
        assert row.distractor.lower() not in map(str.lower, row.members)
        assert row.distractor[0].isupper() == row.member[0].isupper()
        assert row.slot.matches_article(row.distractor)
    for _, (first, second) in rows.groupby("swap").slot:
        assert first.form == second.form
    assert set(pairs.groupby(TARGET).size()) == {PAIR_COUNT}
    assert len(pairs) / PAIR_COUNT > 0.9 * len(select_ranked_sets(sets))


def test_unigram_model_is_at_chance_on_every_target(pairs, encoder):
    model = create_tiny_model()
    with torch.no_grad():  # one embedding for all tokens makes every hidden state equal
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        model.model.embed_tokens.weight[:] = model.model.embed_tokens.weight[5].clone()
    values = score_rows(ModelUnderTest(Scorer(model), encoder), pairs)
    assert set(average_by_target(pairs, values).accuracy) == {0.5}


def test_targets_without_a_partner_have_no_pairs(sets, encoder):
    target = select_ranked_sets(sets).head(1)
    same_word = pd.concat([target, target.assign(sentence=target.sentence + " Yes.")])
    for rows in (target[:0], target, same_word):
        pairs = sample_distractors(rows, PAIR_COUNT)
        assert pairs.empty
    values = score_rows(ModelUnderTest(Scorer(create_tiny_model()), encoder), pairs)
    assert average_by_target(pairs, values).empty


def test_shuffled_sets_keep_sizes_and_words_but_not_meaning(sets):
    shuffled = conceptlab.concept_sets(sets, "shuffled")
    nouns = sets.pos == "NOUN"
    assert list(shuffled.members[nouns].map(len)) == list(sets.members[nouns].map(len))
    for own, other in zip(sets.members, shuffled.members, strict=True):
        assert own[0] == other[0]
        assert set(own).isdisjoint(other[1:])
    before, after = (
        Counter(word.lower()[:3] for members in table.members for word in members[1:])
        for table in (sets, shuffled)
    )
    assert (before & after).total() > 0.9 * before.total()
    assert list(conceptlab.concept_sets(sets, "shuffled", seed=1).members) != list(shuffled.members)


def test_shuffled_training_sets_do_not_depend_on_held_out_rows(sets):
    is_training = sets.split == "train"
    alone = conceptlab.concept_sets(sets[is_training], "shuffled")
    together = conceptlab.concept_sets(sets, "shuffled")[is_training]
    assert list(alone.members) == list(together.members)
