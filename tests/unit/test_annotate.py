import json
import multiprocessing
import os
import random
import re
import sys
import unicodedata
import warnings
from types import SimpleNamespace

import pytest
from datasets import Dataset, DatasetDict, IterableDataset, load_from_disk

from conceptlab import concept_sets, find_targets
from conceptlab.concepts import generation
from conceptlab.concepts.backends import Reply
from conceptlab.errors import InputError
from conceptlab.integrations import annotate_batches, concept_source
from conceptlab.integrations.annotate import annotate
from conceptlab.languages.english import lexicon, tagger
from conceptlab.languages.pipelines import load_tagger, tag_texts
from conceptlab.languages.prose import iter_sentences
from helpers.model_fixtures import read_example_lines

SENTENCES = [
    "The cars stopped at the bridge.",
    "My mother bought a house near the lake.",
    "These means are a series of ideas.",
    "A doctor explained the problem.",
]
TEXTS = [" ".join(SENTENCES[:2]), "", f"  {SENTENCES[2]}\r\n\r\n{SENTENCES[3]} {SENTENCES[0]}"]


def annotate_texts(texts, *args, **options):
    return annotate(Dataset.from_dict({"text": texts}), *args, **options)["concepts"][:]


def list_words(concepts):
    return [concept["members"][0] for concept in concepts]


def build_expected_concepts(text, source, parts_of_speech=("NOUN",), **options):
    targets = find_targets(sorted(filter(text.count, SENTENCES), key=text.index), parts_of_speech)
    return [
        {
            "field": "text",
            "message": -1,
            "start": text.index(row.sentence) + row.start,
            "end": text.index(row.sentence) + row.end,
            "members": row.members,
            "weights": row.weights or [],
        }
        for row in concept_sets(targets, source, **options).itertuples()
    ]


def propose_weighted_words(targets, *, weight: float = 1):
    return [{f"{word}let": weight, word: 3} for word in targets.word]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("wordnet", {}),
        ("wordnet_hypernyms", {"max_members": 3, "parts_of_speech": ["VERB", "NOUN"]}),
        ("random", {"seed": 3}),
        (propose_weighted_words, {"weight": 0.1, "filter": False}),
    ],
)
def test_sets_equal_those_of_concept_sets_at_document_offsets(source, options):
    expected = [build_expected_concepts(text, source, **options) for text in TEXTS]
    assert annotate_texts(TEXTS, source, **options) == expected
    assert annotate_texts(TEXTS, source, batch_size=1, **options) == expected


def test_english_tagger_equals_spacy_pipeline(monkeypatch):
    texts = [*read_example_lines("comments"), *read_example_lines("science")]
    texts += ["", " ", "Let's go,  y'all!\nI'm gonna win, ain't I?", "C'mon, we gotta run."]

    def list_attributes(document):
        return [(token.text, token.tag_, token.pos_, token.lemma_) for token in document]

    expected = [*map(list_attributes, load_tagger("en").pipe(texts))]
    assert [list_attributes(document) for _, document in tag_texts(texts, "en")] == expected
    monkeypatch.setattr(tagger, "MIN_LOGIT_GAP", float("inf"))  # each text has a near tie
    assert [list_attributes(document) for _, document in tag_texts(texts[:5], "en")] == expected[:5]


def test_sentence_offsets_address_the_document():
    generator = random.Random(0)
    parts = [*"\n\n\n   \t\xa0\u2028\x1c.?#-|", "\r\n", "Dogs", "bark.", "😀", "```", "1.", "e.g."]
    parts += ["cafe\u0301"]
    documents = ["".join(generator.choices(parts, k=40)) for _ in range(300)]
    for document in [*documents, "word " * 1000, "x" * 5000]:
        offsets = []
        for sentence in iter_sentences(document, "en"):
            for word in re.finditer(r"\S+", sentence.text):
                located = document[sentence.offsets[word.start()] : sentence.offsets[word.end()]]
                assert unicodedata.normalize("NFC", located) == word[0]
            assert len(sentence.offsets) - 1 == len(sentence.text) <= 2000
            offsets += sentence.offsets[:-1]
        assert offsets == sorted({*offsets})
        if "```" not in document:
            letter_offsets = {index for index, each in enumerate(document) if each.isalpha()}
            assert letter_offsets <= {*offsets}


def test_line_breaks_and_markdown_do_not_change_sets():
    clean, wrapped = annotate_texts(["😀 He has a car.", "- 😀  He has a\r\n   car."])
    assert [each["members"] for each in wrapped] == [each["members"] for each in clean]
    assert "automobile" not in wrapped[0]["members"]
    assert (wrapped[0]["start"], wrapped[0]["end"]) == (18, 21)


def test_decomposed_letters_do_not_change_sets():
    texts = ["Zo\xeb sold the caf\xe9.", "Zoe\u0308 sold the cafe\u0301."]
    (composed,), (decomposed,) = annotate_texts(texts, lambda targets: [["shop"]] * len(targets))
    assert composed["members"] == ["caf\xe9", "shop"]
    assert decomposed == composed | {"start": 14, "end": 19, "members": ["cafe\u0301", "shop"]}


def test_code_and_other_languages_have_no_targets_and_are_counted():
    text = (
        "The car has a `door` on the side.\n```python\nthe house = a tree\n\nthe dog\n```\n"
        "Das Kind hat einen Hut und eine Hand.\n\nIt was a problem."
    )
    records = []
    (concepts,) = annotate_texts([text], on_rejected=records.extend)
    assert list_words(concepts) == ["car", "side", "problem"]
    assert {each["cause"]: each["dropped"] for each in records if each["item"] != "member"} == {
        "a fenced code block": 1,
        "a sentence in another language": 1,
        "it is in inline code or a tag": 1,
    }


def test_targets_are_in_completions_and_assistant_turns():
    def locate_targets(row, **options):
        result = annotate(Dataset.from_list([row]), **options)[0]
        concepts = result.pop("concepts")
        assert result == row
        return [(c["field"], c["message"], c["start"], c["members"][0]) for c in concepts]

    user = {"role": "user", "content": "Tell me about the house."}
    reply = {"role": "assistant", "content": " I like the car."}
    messages = [user, reply, user, reply]
    expected = [("messages", 1, 12, "car"), ("messages", 3, 12, "car")]
    assert locate_targets({"messages": messages, "prompt": "The dog."}) == expected
    assert locate_targets({"chat": messages}, text_column="chat") == expected
    turns = [{"from": "human", "value": "A house?"}, {"from": "gpt", "value": reply["content"]}]
    assert locate_targets({"conversations": turns}) == expected[:1]
    assert locate_targets({"prompt": messages[:3], "completion": [reply]}) == [
        ("prompt", 1, 12, "car"),
        ("completion", 0, 12, "car"),
    ]
    row = {"prompt": "My mother bought a", "completion": " car."}
    assert locate_targets(row) == [("completion", -1, 1, "car")]
    assert "automobile" not in annotate(Dataset.from_list([row]))[0]["concepts"][0]["members"]


def test_containers_and_processes_give_the_same_column():
    dataset = Dataset.from_dict({"text": [*TEXTS, None], "id": [0, 1, 2, 3]})
    expected = annotate(dataset)
    assert expected.column_names == ["text", "id", "concepts"]
    assert annotate(dataset, num_proc=2).to_list() == expected.to_list()
    splits = annotate(DatasetDict(train=dataset, test=dataset.select([2]), empty=dataset.take(0)))
    assert splits["test"].to_list() == [expected[2]]
    assert splits["empty"].features == splits["train"].features == expected.features
    stream = annotate(dataset.to_iterable_dataset(), batch_size=3)
    assert ([*stream], stream.features) == (expected.to_list(), expected.features)
    assert [*annotate(IterableDataset.from_generator(lambda: iter(dataset)))] == expected.to_list()
    formatted = annotate(dataset.with_format("numpy", columns=["id"]))
    assert (formatted.format["type"], [*formatted[0]]) == ("numpy", ["id", "concepts"])


def test_forked_process_does_not_move_wordnet_file_offset():
    wordnet = lexicon.load_wordnet()
    descriptor = wordnet._data_file("n").stream.fileno()
    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    process = multiprocessing.get_context("fork").Process(
        target=lambda: wordnet._data_file("n").seek(offset + 2**20)
    )
    process.start()
    process.join()
    assert (process.exitcode, os.lseek(descriptor, 0, os.SEEK_CUR)) == (0, offset)


def test_cache_depends_on_source_code_settings_and_files(tmp_path, monkeypatch):
    Dataset.from_dict({"text": SENTENCES[:1]}).save_to_disk(tmp_path / "data")
    code = (
        "from pathlib import Path\nimport annotate_prefix\n"
        "def propose(targets, *, path: Path, suffix: str = 'a'):\n"
        "    return [[annotate_prefix.PREFIX + path.read_text() + suffix]] * len(targets)\n"
    )
    (tmp_path / "idea.py").write_text(code)
    (tmp_path / "annotate_prefix.py").write_text("PREFIX = 'x'")
    (tmp_path / "word.txt").write_text("one")
    monkeypatch.setattr(sys, "path", [*sys.path])
    batches, annotate_batch = [], annotate_batches.Annotator.annotate_batch
    monkeypatch.setattr(
        annotate_batches.Annotator,
        "annotate_batch",
        lambda self, batch: batches.append(batch) or annotate_batch(self, batch),
    )

    def get_member_and_call_count(**options):
        dataset, source = load_from_disk(tmp_path / "data"), f"{tmp_path}/idea.py:propose"
        result = annotate(dataset, source, path=tmp_path / "word.txt", filter=False, **options)
        return result[0]["concepts"][0]["members"][1], len(batches)

    assert get_member_and_call_count() == get_member_and_call_count() == ("xonea", 1)
    assert get_member_and_call_count(suffix="b") == ("xoneb", 2)
    (tmp_path / "word.txt").write_text("two")
    assert get_member_and_call_count() == ("xtwoa", 3)
    (tmp_path / "idea.py").write_text(code.replace("+ suffix", "+ suffix * 2"))
    assert get_member_and_call_count() == ("xtwoaa", 4)
    (tmp_path / "annotate_prefix.py").write_text("PREFIX = 'x'\nUNUSED = 1")
    assert get_member_and_call_count() == ("xtwoaa", 5)
    assert get_member_and_call_count(max_members=5) == ("xtwoaa", 6)
    assert get_member_and_call_count(load_from_cache_file=False) == ("xtwoaa", 7)


def test_cache_distinguishes_closures_and_keeps_counts(tmp_path):
    Dataset.from_dict({"text": SENTENCES[:1]}).save_to_disk(tmp_path)

    def annotate_with(word):
        records = []
        result = annotate(
            load_from_disk(tmp_path),
            lambda targets: [[word, word]] * len(targets),
            on_rejected=records.extend,
        )
        return result[0]["concepts"][1]["members"], records[0]["dropped"], result.cache_files

    first = annotate_with("road")
    assert first[:2] == (["bridge", "road"], 2)
    assert annotate_with("road") == first
    assert annotate_with("lake")[0] == ["bridge", "lake"]


def test_thesaurus_terms_and_file_entries_are_targets(tmp_path):
    (tmp_path / "terms.csv").write_text("word,substitutes\nheart attack,infarction\n")
    texts = ["He had a heart\nattack."]
    ((concept,),) = annotate_texts(texts, "thesaurus", path=tmp_path / "terms.csv")
    assert concept["members"] == ["heart\nattack", "infarction"]
    entry = {"sentence": SENTENCES[0], "start": 4, "end": 8, "substitutes": ["vehicle"]}
    (tmp_path / "sets.jsonl").write_text(json.dumps(entry))
    rows = annotate_texts(TEXTS[:1], "file", path=tmp_path / "sets.jsonl")
    assert [concept["members"] for concept in rows[0]] == [["cars", "vehicles"]]


def test_control_imitates_existing_column():
    dataset = Dataset.from_dict({"text": TEXTS})
    options = {"parts_of_speech": ["NOUN", "VERB"]}
    imitated = annotate(annotate(dataset, **options), "random")
    assert imitated.to_list() == annotate(dataset, "random", **options).to_list()
    shuffled = annotate(annotate(dataset, max_members=2), "shuffled")
    assert max(len(concept["members"]) for concept in shuffled[0]["concepts"]) == 2
    with pytest.raises(InputError, match="annotate them again"):
        annotate(imitated.map(lambda row: {"text": row["text"][:5]}), "random")


def test_chat_model_is_loaded_once_and_replies_are_reused(tmp_path, monkeypatch):
    loads = []

    def load_generator(source, list_pattern):
        loads.append(source)
        return lambda chats: [Reply("[road]", "stop")] * len(chats)

    backend = SimpleNamespace(SHARD_SIZE=8, load_generator=load_generator)
    monkeypatch.setattr(generation, "import_module", lambda _: backend)
    monkeypatch.setattr(concept_source, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(concept_source, "pin_model", lambda model: model)
    for max_members in (8, 2):
        rows = annotate_texts(SENTENCES, "llm", batch_size=1, max_members=max_members)
        assert [each["members"] for each in rows[0]] == [["cars", "roads"], ["bridge", "road"]]
    assert len(loads) == 1


def test_failed_share_is_checked_over_all_batches():
    def propose(targets):
        return [None if word == "cars" else [] for word in targets.word]

    rows = annotate_texts(SENTENCES, propose, batch_size=1, max_failed_share=0.2)
    assert list_words(rows[0]) == ["bridge"]
    with pytest.raises(InputError, match=r"no usable answer for 1 of \d+ targets"):
        annotate_texts(SENTENCES, propose)


def test_other_language_is_annotated_or_warned_about():
    texts = ["Wir fahren morgen mit dem Auto."]
    with pytest.warns(UserWarning, match="1 of 1 sentences are not in language='en'"):
        assert annotate_texts(texts) == [[]]
    with warnings.catch_warnings(action="error", category=UserWarning):
        rows = annotate_texts(texts, lambda _: [["Fahrzeug", "Wagen"]], language="de")
    assert rows[0][0]["members"] == ["Auto", "Fahrzeug"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"body": ["A car."]}, {}, r"has the columns \['body'\]"),
        ({"body": ["A car."]}, {"text_column": "bdy"}, "Did you mean 'body'"),
        ({"text": [3]}, {}, "'text' has the value 3"),
        ({"messages": ["A car."]}, {}, "expected a list of messages"),
        ({"text": ["A car."]}, {"relatoin": "x"}, "Did you mean 'relation'"),
        ({"text": ["A car."]}, {"language": "de"}, "English only"),
        ({"text": ["A car."]}, {"max_members": 0}, "max_members: Input should be greater"),
        ({"text": ["A car."]}, {"num_proc": 0}, "expected positive integers"),
    ],
)
def test_invalid_input_is_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        annotate(Dataset.from_dict(columns), **options)
