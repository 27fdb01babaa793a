"""Targets, sets, controls and swaps in languages other than English."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from wordfreq import available_languages, zipf_frequency

import conceptlab
from conceptlab.concepts import generation, gold
from conceptlab.concepts.backends import Reply
from conceptlab.concepts.distractors import sample_distractors
from conceptlab.concepts.sets import build_slots
from conceptlab.config.concepts import MESSAGE, LlmSource
from conceptlab.config.evidence import Gold
from conceptlab.errors import InputError
from conceptlab.languages.identification import matches_language
from conceptlab.languages.registry import LANGUAGES
from conceptlab.languages.segmentation import split_sentences
from conceptlab.languages.slurs import load_slurs
from conceptlab.languages.tagged_slot import DISAGREEMENT
from helpers.german import GSD_PATH, write_thesaurus

SENTENCES = [
    "Wir fahren morgen mit dem Auto in die Stadt.",
    "Sie wohnt seit gestern in dem Haus und kennt die Firma.",
    "Der Arzt war heute leider nicht da.",
    "Der Preis war uns viel zu hoch.",
]


@pytest.fixture
def sets(tmp_path):
    path = write_thesaurus(tmp_path / "terms.csv")
    targets = conceptlab.find_targets(SENTENCES, thesaurus=path, language="de")
    return conceptlab.concept_sets(targets, "thesaurus", path=path)


def test_german_targets_get_thesaurus_sets(sets):
    assert list(sets.word) == ["Auto", "Stadt", "Haus", "Firma", "Arzt", "Preis"]
    assert sets.members[2] == ["Haus", "Gebäude", "Heim"]
    assert set(sets.language) == {"de"}


@pytest.mark.skipif(not GSD_PATH.exists(), reason="needs the shared data")
def test_german_noun_f1():
    rows = pd.read_json(GSD_PATH, lines=True).drop_duplicates("text")
    with pytest.warns(UserWarning, match="not German"):
        targets = conceptlab.find_targets(rows.text, language="de")
    found = {*zip(targets.sentence, targets.start, targets.end, strict=True)}
    expected = {(row.text, *span) for row in rows.itertuples() for span in row.nouns}
    f1 = 2 * len(found & expected) / (len(found) + len(expected))
    print(f"F1 {f1:.4f}: {len(found)} found, {len(expected)} expected")
    assert f1 >= 0.85


def test_filter_keeps_capitalized_nouns_that_agree():
    targets = pd.DataFrame({"sentence": SENTENCES[:1], "start": 26, "end": 30})
    slur = min(filter(str.isalpha, load_slurs("de")))
    candidates = ["fahrzeug", "Wagen", "Fahrzeuge", "weil", slur, "Gefährt 2", "altes Fahrzeug"]
    table = conceptlab.concept_sets(targets, lambda _: [candidates[:-1]], language="de")
    assert table.members[0] == ["Auto", "Fahrzeug"]
    counts = {record["cause"]: record["dropped"] for record in table.attrs["rejected"]}
    assert (counts[DISAGREEMENT], counts["offensive"], sum(counts.values())) == (3, 1, 5)
    assert build_slots(table)[0].match_case(candidates[-1]) == "altes Fahrzeug"


def test_random_control_matches_size_frequency_and_morphology(sets):
    control = conceptlab.concept_sets(sets, "random")
    assert control.members.map(len).equals(sets.members.map(len))
    assert control.members.equals(conceptlab.concept_sets(sets, "random").members)
    assert "verbatim" not in control
    assert not any(map(build_slots(sets)[0].matches_part_of_speech, ["Dürfen", "Dublin"]))
    gaps = []
    for slot, words, members in zip(build_slots(sets), control.members, sets.members, strict=True):
        assert {*words[1:]}.isdisjoint(members)
        assert all(word.istitle() and slot.matches_morphology(word) for word in words[1:])
        pairs = zip(words[1:], members[1:], strict=True)
        gaps += [zipf_frequency(a, "de") - zipf_frequency(b, "de") for a, b in pairs]
    assert np.abs(gaps).mean() < 0.2


def test_shuffled_control_prefers_words_that_agree(sets):
    control = conceptlab.concept_sets(sets, "shuffled")
    assert control.members.map(len).equals(sets.members.map(len))
    assert set(control.members[1][1:]) == {"Gesellschaft", "Agentur"}
    only_two_genders = conceptlab.concept_sets(sets.iloc[:2], "shuffled")
    assert set(only_two_genders.members[0][1:]) == {"Gemeinde", "Kommune"}


def test_swaps_share_gender_number_and_case(sets):
    pairs = sample_distractors(sets.assign(source="terms", domain="news", split="test"), 4)
    assert {*pairs.groupby("swap").word.agg(frozenset)} == {
        frozenset(words) for words in [("Auto", "Haus"), ("Stadt", "Firma"), ("Arzt", "Preis")]
    }


def test_chat_model_is_asked_for_german_words(sets, tmp_path, monkeypatch):
    calls = []

    def load_generator(source, list_pattern):
        assert re.fullmatch(list_pattern, "[Gebäude, großes Übernachtungsquartier]")
        return lambda chats: calls.extend(chats) or [Reply("[Gebäude]", "stop")] * len(chats)

    backend = SimpleNamespace(SHARD_SIZE=8, load_generator=load_generator)
    monkeypatch.setattr(generation, "import_module", lambda _: backend)
    generation.generate_replies(sets[:1], LlmSource(), tmp_path)
    generation.generate_replies(sets[:1], LlmSource(message=f"{MESSAGE}!"), tmp_path)
    assert ["Answer in German" in chat[-1]["content"] for chat in calls] == [True, False]


def test_gold_substitutes_are_compared_by_german_lemma(tmp_path):
    row = {"text": "Sie wohnen in den Gebäuden.", "start": 18, "end": 26, "pos": "NOUN"}
    path = tmp_path / "gold.jsonl"
    pd.DataFrame([row | {"substitutes": ["Haus"]}]).to_json(path, orient="records", lines=True)
    targets = gold.read_gold(path, Gold(path=""), ["NOUN"], "de")
    quality = gold.compute_quality(conceptlab.concept_sets(targets, lambda _: [["Häusern"]]))
    assert (quality["precision"], quality["recall"]) == (1, 1)


def test_german_abbreviations_and_ordinals_end_no_sentence():
    sentences = ["Dr. Müller kam am 3. Oktober, z. B. mit ca. 20 Leuten.", "Danach ging er."]
    assert split_sentences(" ".join(sentences), "de") == sentences


def test_text_in_another_language_causes_a_warning(sets):
    with pytest.warns(UserWarning, match="4 of 4 sentences are not English.*'de'"):
        conceptlab.find_targets(SENTENCES)
    with pytest.warns(UserWarning, match="1 of 1 sentences are not German.*'en'"):
        conceptlab.find_targets(["The cars stopped at the bridge this morning."], language="de")
    with pytest.warns(UserWarning, match="Pass their code as `language`"):
        conceptlab.concept_sets(sets[["sentence", "start", "end"]], "wordnet")


@pytest.mark.parametrize(
    ("source", "language", "message"),
    [
        ("wordnet", "de", "needs WordNet"),
        ("rerank", "de", "needs WordNet"),
        ("random", "de", "needs WordNet"),
        (lambda _: [[]], "ro", "Romanian has no list of slurs"),
        (lambda _: [[]], "zh", "does not separate words with spaces"),
        (lambda _: [[]], "German", r"no spaCy 3.8.0 pipeline.*de \(German\)"),
    ],
)
def test_missing_resource_is_an_error(source, language, message):
    targets = pd.DataFrame({"sentence": SENTENCES[:1], "start": 26, "end": 30})
    with pytest.raises(InputError, match=message):
        conceptlab.concept_sets(targets, source, language=language)


def test_conflicting_languages_are_an_error(sets):
    with pytest.raises(InputError, match=r"`targets\.language` is 'de'"):
        conceptlab.concept_sets(sets, "shuffled", language="fr")
    with pytest.raises(InputError, match="expected one language"):
        conceptlab.concept_sets(sets.assign(language=["de", "fr"] * 3), "shuffled")


@pytest.mark.parametrize("code", LANGUAGES)
def test_registry_agrees_with_the_libraries(code):
    language = LANGUAGES[code]
    assert (language.frequency_code or code) in available_languages()
    assert not matches_language("これは 日本語の 文章です。 ありがとうございます。", code)
    if language.has_slur_list:
        assert load_slurs(code)
        assert all(word == word.lower() for word in load_slurs(code))
