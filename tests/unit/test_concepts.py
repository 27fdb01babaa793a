import codecs
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import conceptlab
from conceptlab.concepts.backends import openai_backend
from conceptlab.concepts.generation import generate_replies
from conceptlab.concepts.replies import LIST_PATTERN, parse_reply
from conceptlab.concepts.sets import build_sets
from conceptlab.config.concepts import SYSTEM_PROMPT, LlmSource, Sets
from conceptlab.errors import InputError
from conceptlab.sources import llm
from helpers.model_fixtures import (
    SHARED,
    needs_shared,
    read_example_lines,
    save_model,
    train_tokenizer,
)
from helpers.sentences import parse_targets


def select_substitutes(marked, *candidates):
    return conceptlab.concept_sets(parse_targets(marked), lambda _: [candidates]).members[0][1:]


def list_wordnet_substitutes(marked):
    return conceptlab.concept_sets(parse_targets(marked), "wordnet").members[0]


def test_targets_are_common_nouns_with_their_places():
    found = conceptlab.find_targets(["  Maria gave us two books 🙂 in London.", "Go!", ""])
    assert found.to_numpy().tolist() == [
        ["  Maria gave us two books 🙂 in London.", 20, 25, "books", "book", "NOUN"]
    ]
    assert list(conceptlab.find_targets([])) == ["sentence", "start", "end", "word", "lemma", "pos"]


@pytest.mark.parametrize(
    ("marked", "candidates", "expected"),
    [
        (
            "Two [kids] ran",
            ["child", "young_person", "kid", "Children"],
            ["children", "young persons"],
        ),
        ("One [car] ran", ["automobiles", "cars"], ["automobile"]),
        ("Our [views] differ", ["point of view"], ["points of view"]),
        ("Most [people] agree", ["individual"], ["individuals"]),
        ("[Cars] rust", ["motor vehicle"], ["Motor vehicles"]),
        ("What a [CAR]", ["machine"], ["MACHINE"]),
        ("Two [DOGS] ran", ["hound"], ["HOUNDS"]),
        ("The [TV] broke", ["television"], ["television"]),
        ("One [GPU] ran", ["processor"], ["processor"]),
        ("Two [GPUs] ran", ["processor"], ["processors"]),
        ("It is a [car]", ["automobile", "unit", "hour", "machine"], ["unit", "machine"]),
        ("An [age] passed", ["hour", "unit", "era"], ["hour", "era"]),
        ("The [master] left", ["skilled", "quickly", "if", "the boss", "expert"], ["expert"]),
        ("The [cook] left", ["Captain James Cook", "Paris", "Chef", "item1"], ["chef"]),
        ("The [corpus] grew", ["dataset"], ["dataset"]),
        ("The [government] fell", ["authorities", "regime"], ["regime"]),
    ],
)
def test_members_fit_their_slot(marked, candidates, expected):
    assert select_substitutes(marked, *candidates) == expected


def test_wordnet_gives_the_words_own_senses_in_order():
    assert list_wordnet_substitutes("The [cars] stop")[:3] == ["cars", "autos", "automobiles"]
    assert list_wordnet_substitutes("The [cook] left") == ["cook"]
    assert (
        list_wordnet_substitutes("The [AI] spoke")[1] == "artificial intelligence"
    )  # and not the sloth
    assert list_wordnet_substitutes("Tell [us] now") == ["us"]
    assert list_wordnet_substitutes("The [leaves] fall")[1] == "folios"
    assert list_wordnet_substitutes("The [zzyzx] left") == ["zzyzx"]


def test_every_set_starts_with_its_target_and_is_distinct_and_capped():
    found = conceptlab.find_targets(read_example_lines("comments") + read_example_lines("science"))
    sets = conceptlab.concept_sets(found, "wordnet", max_members=5)
    for word, members in zip(sets.word, sets.members, strict=True):
        assert members[0] == word
        assert len({member.lower() for member in members}) == len(members) <= 5
        assert all(m.islower() == word.islower() and "_" not in m for m in members)
    assert sets.members.map(len).mean() > 3


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("[car, auto]", ["car", "auto"]),
        ("Here you are:\n[car,\n auto]", ["car", "auto"]),
        ("car, auto", ["car", "auto"]),
        ("[]", []),
        ("[item1, item2, item3]", None),
        (f"{SYSTEM_PROMPT} [car]", ["car"]),
        ("[car, empty array, synonyms]", ["car"]),
        ("I cannot help with that, sorry.", None),
        ("", None),
    ],
)
def test_replies_are_read_and_failures_are_not_empty_sets(reply, expected):
    assert parse_reply(reply, finished=True) == expected
    assert parse_reply(reply, finished=False) is None


def test_a_source_fails_above_five_percent_of_failures():
    twenty = parse_targets(*["My [dog] barks"] * 20)
    assert list(build_sets(twenty, lambda _: [None] + [[]] * 19, Sets()).members[:2]) == [
        None,
        ["dog"],
    ]
    with pytest.raises(InputError, match="2 of 20 targets"):
        build_sets(twenty, lambda _: [None] * 2 + [[]] * 18, Sets())


def test_a_file_gives_its_sets_in_any_format(tmp_path):
    rows = parse_targets("My  &amp; her [dog] barks")
    rows.assign(substitutes=[["hound", "pup"]]).to_json(
        tmp_path / "a.jsonl", orient="records", lines=True
    )
    rows.assign(substitutes=[["hound", "pup"]]).to_csv(tmp_path / "b.csv")
    rows.assign(substitutes="hound; pup").to_excel(tmp_path / "c.xlsx")
    for path in sorted(tmp_path.iterdir()):
        sets = conceptlab.concept_sets(parse_targets("My & her [dog] barks"), "file", path=path)
        assert sets.members[0] == ["dog", "hound", "pup"]
    with pytest.raises(InputError, match="1 of 1 targets"):
        conceptlab.concept_sets(parse_targets("A [cat] purrs"), "file", path=path)


def test_offsets_that_miss_the_word_are_an_error(tmp_path):
    parse_targets("My d[og] barks").assign(substitutes="hound").to_csv(tmp_path / "sets.csv")
    with pytest.raises(InputError, match="row 2: characters 4 to 6 are not a whole word"):
        conceptlab.concept_sets(parse_targets("My [dog] barks"), "file", path=tmp_path / "sets.csv")


@needs_shared
@pytest.mark.parametrize("domain", ["youtube", "arxiv", "news"])
def test_no_noise_of_the_authors_sets_gets_through(domain):
    path = SHARED / "data/concept_sets" / f"{domain}.jsonl"
    sets = conceptlab.concept_sets(
        pd.read_json(path, lines=True), "file", path=path
    ).members.dropna()
    substitutes = {word for members in sets for word in members[1:]}
    assert not [w for w in substitutes if re.search(r"item\d|cannot|[\[\]\n:]|empty array", w)]
    assert sets.map(len).mean() > 4


def test_transformers_replies_keep_to_the_list_and_do_not_depend_on_the_batch(
    tmp_path, model_directory
):
    source = LlmSource(model={"name": str(model_directory)}, max_new_tokens=24)
    both = parse_targets("My [dog] barks", "A much longer sentence has a [cat] in it")
    replies = generate_replies(both, source, tmp_path / "together")
    assert replies.reply[0] == generate_replies(both[:1], source, tmp_path / "alone").reply[0]
    for reply, reason in zip(replies.reply, replies.finish_reason, strict=True):
        assert re.fullmatch(r"\[[A-Za-z, -]*\]?", reply)
        assert (reason == "stop") == bool(re.fullmatch(LIST_PATTERN, reply))


def test_a_model_without_a_chat_template_is_refused(tmp_path):
    tokenizer = train_tokenizer()
    tokenizer.chat_template = None
    source = LlmSource(model={"name": str(save_model(tmp_path, tokenizer))})
    with pytest.raises(InputError, match="no chat template"):
        generate_replies(parse_targets("My [dog] barks"), source, tmp_path / "cache")


@pytest.fixture
def server():
    """A chat-completions server. It refuses any sentence with "secret" in it."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({**body, "path": self.path, "key": self.headers["Authorization"]})
            question = body["messages"][-1]["content"]
            reason = "length" if "cat" in question else "stop"
            answer = {"choices": [{"message": {"content": "[hound]"}, "finish_reason": reason}]}
            refused = "secret" in question
            content = json.dumps({"error": self.headers["Authorization"]} if refused else answer)
            self.send_response(401 if refused else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(content.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{running.server_port}/v1"
        yield LlmSource(backend="openai", base_url=address, model={"name": "served"}), requests
        running.shutdown()


def test_a_server_gets_the_papers_prompt_once_for_each_prompt_and_model(
    tmp_path, server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-service")
    source, requests = server
    rows = parse_targets("My {word} [dog] barks", "A [cat] purrs")
    generate_replies(rows[:1], source, tmp_path)
    assert requests[0]["path"] == "/v1/chat/completions"
    assert requests[0]["key"] == "Bearer none"
    assert [message["content"] for message in requests[0]["messages"]] == [
        SYSTEM_PROMPT,
        "Generate contextual synonyms for the word dog in the sentence My {word} dog barks.",
    ]
    assert llm.propose_substitutes(rows, generate_replies(rows, source, tmp_path)) == [
        ["hound"],
        None,
    ]
    assert len(requests) == 2
    generate_replies(rows, source.model_copy(update={"message": "{word}?"}), tmp_path)
    generate_replies(
        rows, LlmSource(**source.model_dump() | {"model": {"name": "other"}}), tmp_path
    )
    assert len(requests) == 6


def test_a_failed_request_loses_one_shard_and_shows_no_key(tmp_path, server, monkeypatch):
    monkeypatch.setattr(openai_backend, "SHARD_SIZE", 1)
    monkeypatch.setenv("LAB_KEY", "sk-123")
    source, requests = server
    source = source.model_copy(update={"api_key_variable": "LAB_KEY"})
    rows = parse_targets("My [dog] barks", "This long one is a [secret] to all")
    with pytest.raises(InputError, match="401") as raised:
        generate_replies(rows, source, tmp_path)
    assert "sk-123" not in str(raised.value)
    generate_replies(rows[:1], source, tmp_path)
    assert [request["key"] for request in requests] == ["Bearer sk-123"] * 2


def list_members(sentence):
    sets = conceptlab.concept_sets(conceptlab.find_targets([sentence]), "wordnet", max_members=40)
    return dict(zip(sets.word, sets.members, strict=True))


@pytest.mark.parametrize(
    ("sentence", "word", "included", "excluded"),
    [
        ("The means are limited.", "means", "ways", "way"),
        ("It is a means to an end.", "means", "way", "ways"),
        ("These series are popular.", "series", "serials", "serial"),
        ("The goods were delivered.", "goods", "commodities", "goodness"),
        ("Many people were waiting.", "people", "masses", "hoi pollois"),
    ],
)
def test_members_have_the_targets_number_in_its_sentence(sentence, word, included, excluded):
    members = list_members(sentence)[word]
    assert included in members
    assert excluded not in members


def test_no_source_gives_a_slur_or_an_obscenity():
    blocked = codecs.decode(
        "snttbg sntbg snt pbpx cevpx qvpx crpxre nefr nff cbbs", "rot13"
    ).split()
    members = list_members("The queen and the fairy left their tools on a seat.")
    assert members["tools"][1] == "instruments"
    assert not {word.removesuffix("s") for each in members.values() for word in each} & {*blocked}
    proposed = [*blocked, f"stupid {blocked[0]}s", "monarch"]  # as a chat model might reply
    assert select_substitutes("The [queen] waves", *proposed) == ["monarch"]


def test_parts_of_hyphenated_words_and_other_languages_have_no_targets():
    assert set(list_members("My mother-in-law sent an e-mail -- a joke.")) == {"joke"}
    with pytest.warns(UserWarning, match="1 of 1 sentences are not English"):
        assert conceptlab.find_targets(["Das Kind hat einen Hut und eine Hand."]).empty


def test_several_processes_tag_as_one_does(monkeypatch):
    monkeypatch.setattr("conceptlab.languages.pipelines.MIN_CHARACTERS_PER_PROCESS", 1)
    sentences = read_example_lines("science") * 5
    assert conceptlab.find_targets(sentences, process_count=2).equals(
        conceptlab.find_targets(sentences)
    )
