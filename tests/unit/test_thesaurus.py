"""A user's own vocabulary: the thesaurus, unfiltered files, and the counts of what is dropped."""

import pandas as pd
import pytest

import conceptlab
from conceptlab.concepts.own_targets import merge_targets
from conceptlab.concepts.thesaurus import Thesaurus
from conceptlab.errors import InputError

SENTENCE = "After a Myocardial Infarction, all patients with hypertension took acetaminophen."
TERMS = "word,substitutes\nmyocardial infarction,heart attack; MI\nHypertension,HTN\n"


def write_file(directory, text, name="terms.csv", encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name


def count_rejections(table):
    return {(each["item"], each["cause"]): each["dropped"] for each in table.attrs["rejected"]}


@pytest.mark.parametrize(
    ("name", "encoding", "text"),
    [
        ("a.csv", "utf-8", "word,substitutes\nacetaminophen,Tylenol; paracetamol\n"),
        ("a.csv", "utf-8-sig", 'Word,Substitutes\r\nAcetaminophen,"Tylenol, paracetamol"\r\n'),
        ("a.csv", "utf-8", "word;substitutes\nacetaminophen;Tylenol, paracetamol\n"),
        ("a.csv", "utf-8", 'word;substitutes\nacetaminophen;"Tylenol;paracetamol;"\n'),
        ("a.csv", "utf-8", "word,substitutes\nacetaminophen,Tylenol\nACETAMINOPHEN,paracetamol\n"),
        ("a.csv", "utf-8", "word,substitutes\nacetaminophen,\"['Tylenol', 'paracetamol']\"\n"),
        ("a.tsv", "utf-16", "word\tsubstitutes\tnote\nacetaminophen \tTylenol | paracetamol\t\n"),
        (
            "a.jsonl",
            "utf-8",
            '{"word": "acetaminophen", "substitutes": ["Tylenol", "paracetamol"]}',
        ),
    ],
)
def test_saved_forms_give_the_same_entries(tmp_path, name, encoding, text):
    entries = Thesaurus([write_file(tmp_path, text, name, encoding)]).entries
    assert entries == {"acetaminophen": {"Tylenol": None, "paracetamol": None}}


@pytest.mark.parametrize(
    "text",
    [
        "word,substitutes,Weight\nfever,pyrexia,0.5\nfever,high temperature,2\n",
        "word,substitutes,weights\nfever,pyrexia; high temperature,0.5; 2\n",
        "word,substitutes\nfever,\"{'pyrexia': 0.5, 'high temperature': 2}\"\n",
    ],
)
def test_weights_come_from_a_column_or_a_mapping(tmp_path, text):
    entries = Thesaurus([write_file(tmp_path, text)]).entries
    assert entries == {"fever": {"pyrexia": 0.5, "high temperature": 2}}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("fever,pyrexia,-1", "row 2 gives 'pyrexia' the weight -1.0"),
        ("fever,pyrexia,high", "the weight 'high'"),
        ("fever,pyrexia; heat,1", "1 weights for 2 substitutes"),
        ("fever,pyrexia,1\nfever,heat,", "row 3: only some"),
        ("fever,pyrexia,1\nfever,pyrexia,2", "the weights 1.0 and 2.0"),
        (",pyrexia,1", "row 2: `word`"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        Thesaurus([write_file(tmp_path, f"word,substitutes,weight\n{rows}\n")])


def test_terms_become_targets_and_substitutes_stay_as_they_are(tmp_path):
    path = write_file(tmp_path, f"{TERMS}acetaminophen,Tylenol\nALL,leukemia\ninfarction,infarct\n")
    targets = conceptlab.find_targets([SENTENCE], thesaurus=path)
    sets = conceptlab.concept_sets(targets, "thesaurus", path=path)
    assert list(sets.members) == [
        ["Myocardial Infarction", "heart attack", "MI"],
        ["patients"],
        ["hypertension", "HTN"],
        ["acetaminophen", "Tylenol"],
    ]
    assert count_rejections(sets) == {
        ("entry", "the thesaurus's term is a target in no sentence"): 2,
        ("target", "it overlaps a longer target"): 1,
    }
    filtered = conceptlab.concept_sets(targets, "thesaurus", path=path, filter=True)
    assert filtered.members[2] == ["hypertension"]
    shuffled = conceptlab.concept_sets(sets, "shuffled")
    assert [*map(len, shuffled.members)] == [*map(len, sets.members)]
    assert {w for each in shuffled.members for w in each[1:]} <= {*sets.members.explode()}


def test_a_random_control_imitates_a_long_term(tmp_path):
    path = write_file(tmp_path, "word,substitutes\npatients,people under acute hospital care\n")
    sets = conceptlab.concept_sets(conceptlab.find_targets([SENTENCE]), "thesaurus", path=path)
    control = conceptlab.concept_sets(sets, "random")
    assert [*map(len, control.members)] == [*map(len, sets.members)]


def test_offsets_that_the_tagger_misses_are_counted_or_added():
    words = ["Myocardial Infarction", "patients"]
    covered = {(SENTENCE, (start := SENTENCE.index(word)), start + len(word)) for word in words}
    tagged = conceptlab.find_targets([SENTENCE])
    limited = merge_targets(tagged, [SENTENCE], covered={*covered, ("A dog", 2, 5)})
    pd.testing.assert_frame_equal(
        limited, tagged.query("word == 'patients'").reset_index(drop=True)
    )
    assert count_rejections(limited) == {
        ("entry", "its sentence is not among those selected"): 1,
        ("target", "in the file, but not a target of the tagger"): 1,
        ("target", "the file has no entry for it"): len(tagged) - 1,
    }
    assert list(merge_targets(tagged, [SENTENCE], covered=covered, adds_covered=True).word) == words
