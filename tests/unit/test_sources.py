"""Hypernyms, verbs and adjectives, the random control, reranking and the gold file."""

import json

import numpy as np
import pandas as pd
import pytest
from wordfreq import zipf_frequency

import conceptlab
from conceptlab.concepts import gold, ranking
from conceptlab.concepts.generation import _build_chat
from conceptlab.config.concepts import LlmSource
from conceptlab.config.evidence import Gold
from conceptlab.errors import InputError
from conceptlab.languages.english import lexicon
from conceptlab.scoring.scorer import Scorer
from conceptlab.sources import rerank
from helpers.model_fixtures import SHARED, create_tiny_model, needs_shared, read_example_lines
from helpers.reference import score_naively
from helpers.sentences import parse_targets


def list_members(marked, source="wordnet", pos="NOUN"):
    return conceptlab.concept_sets(parse_targets(marked).assign(pos=pos), source).members[0]


def test_hypernyms_are_the_senses_above_and_fit_the_slot():
    assert list_members("Two [dogs] ran.", "wordnet_hypernyms")[:3] == ["dogs", "canines", "canids"]
    system, question = _build_chat(LlmSource(relation="hypernyms"), "Two synonyms ran.", "synonyms")
    assert "If no hypernyms are found" in system["content"]
    assert "hypernyms for the word synonyms in the sentence Two synonyms" in question["content"]


def test_verbs_and_adjectives_are_found_on_request():
    found = conceptlab.find_targets(["We can't buy big cars, as it is late."], ["VERB", "ADJ"])
    assert list(zip(found.word, found.pos, strict=True)) == [
        ("buy", "VERB"),
        ("big", "ADJ"),
        ("late", "ADJ"),
    ]
    with pytest.raises(InputError, match="Did you mean 'VERB'"):
        conceptlab.find_targets(["Go."], ["VERBS"])


@pytest.mark.parametrize(
    ("marked", "pos", "expected", "unexpected"),
    [
        ("She [started] the race.", "VERB", {"began", "set out"}, {"begun", "begin"}),
        ("She has [started] the race.", "VERB", {"begun"}, {"began"}),
        ("He [buys] bread.", "VERB", {"purchases"}, {"purchase", "bargains"}),
        ("[Buying] bread is dull.", "VERB", {"Purchasing"}, {"purchasing"}),
        ("It is a [big] house.", "ADJ", {"large"}, {"adult"}),
        ("Mine is [bigger] than yours.", "ADJ", {"larger"}, {"large", "prominenter"}),
    ],
)
def test_verbs_and_adjectives_take_the_targets_form(marked, pos, expected, unexpected):
    found = set(list_members(marked, pos=pos))
    assert expected <= found
    assert not unexpected & found


def test_random_sets_match_in_size_and_frequency_but_not_in_words():
    lines = read_example_lines("comments") + read_example_lines("science")
    real = conceptlab.concept_sets(
        conceptlab.find_targets(lines, ["NOUN", "VERB", "ADJ"]), "wordnet"
    )
    real = real.head(200).assign(members=[None, *real.members[1:200]])
    control = conceptlab.concept_sets(real, "random")
    assert control.members[0] is None
    pairs = []
    for ours, baseline_value, pos in zip(
        control.members[1:], real.members[1:], real.pos[1:], strict=True
    ):
        assert set(ours) & set(baseline_value) == {baseline_value[0]}
        for words in zip(ours[1:], baseline_value[1:], strict=True):
            pairs.append(
                [zipf_frequency(lexicon.lemmatize_phrase(w.lower(), pos), "en") for w in words]
            )
    assert np.corrcoef(np.transpose(pairs))[0, 1] > 0.9
    assert np.diff(np.mean(pairs, axis=0)) == pytest.approx(0, abs=0.15)
    assert list(conceptlab.concept_sets(real[5:9], "random").members) == list(control.members[5:9])
    assert list(conceptlab.concept_sets(real, "random", seed=1).members) != list(control.members)


def test_reranking_scores_each_candidate_with_the_words_after_it(encoder, tokenizer):
    model, rows = (
        create_tiny_model(),
        parse_targets("We test the [cars] on a long road.", "A [zzyzx] ran."),
    )
    table = ranking.rank_candidates(Scorer(model), encoder, rows).set_index("candidate", drop=False)
    assert {"automobile", "motor vehicle"} <= set(table.index)
    first, second = (
        score_naively(model, tokenizer, "We test the", f" {word} on a long").item()
        for word in ("automobiles", "machines")
    )
    difference = table.in_place["automobile"] - table.in_place["machine"]
    assert difference == pytest.approx(first - second, abs=1e-3)
    best = list(table.score.nlargest(2).index)
    assert rerank.propose_substitutes(rows, table, keep=2, min_score=0) == [best, []]
    assert rerank.propose_substitutes(rows, table, keep=2, min_score=1) == [best[:1], []]
    assert ranking.rank_candidates(Scorer(model), encoder, rows[1:]).empty


def test_quality_compares_lemmas_with_the_accepted_substitutes(tmp_path):
    fractions = {"child": 0.5, "young person": 0.1, "goat": 0.0, "tot": 0.9}
    rows = [
        {"text": "Two\n kids ran", "start": 5, "end": 9, "pos": "NOUN", "substitutes": fractions},
        {"text": "A car", "start": 2, "end": 5, "pos": "noun", "substitutes": ["auto"]},
        {"text": "I don't", "start": 2, "end": 4, "pos": "VERB", "substitutes": []},
    ]
    path = tmp_path / "gold.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    table = gold.read_gold(path, Gold(path=""), ["NOUN"])
    assert table.iloc[0].tolist()[:3] == ["Two kids ran", 4, 8]
    sets = table.assign(members=pd.Series([["kids", "children", "young persons", "goats"], None]))
    assert gold.compute_quality(sets) == pytest.approx(
        {"targets": 2, "precision": 2 / 3, "recall": 2 / 4, "coverage": 0.5, "substitutes": 1.5}
    )


@needs_shared
def test_nouns_are_found_in_web_text():
    rows = pd.read_json(SHARED / "data/gold/ewt_nouns_dev.jsonl", lines=True)
    expected = {(row.text, *noun[:2]) for row in rows.itertuples() for noun in row.nouns}
    targets = conceptlab.find_targets(rows.text.unique())
    found = set(zip(targets.sentence, targets.start, targets.end, strict=True))
    f1 = 2 * len(found & expected) / (len(found) + len(expected))
    print(f"F1: {f1:.3f}")
    assert f1 >= 0.88
