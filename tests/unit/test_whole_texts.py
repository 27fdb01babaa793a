"""Corpora of documents and conversations: reading, splits, and scores against separate passes."""

import json
import random
import re
from itertools import combinations

import pandas as pd
import pytest
import torch

import conceptlab
from conceptlab.config.data import Sentences
from conceptlab.config.training import Variant
from conceptlab.data import corpora
from conceptlab.data.documents import DocumentGroups, iter_documents
from conceptlab.data.spool import TextSpool
from conceptlab.data.whole_texts import add_contexts, copy_layout, list_contents
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.errors import InputError
from conceptlab.evaluation.model_under_test import ModelUnderTest
from conceptlab.evaluation.perplexity import score_sentences
from conceptlab.evaluation.temperature import score_tempered_members
from conceptlab.metrics.concept_ranking import score_rows
from conceptlab.modeling import corpus_samples
from conceptlab.modeling.corpus_samples import build_samples, read_texts
from conceptlab.modeling.encoded_text import TrainingSet
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_sample_examples
from conceptlab.training.trainer import run_forward_backward
from helpers.chat import FAMILIES, create_chat_tokenizer, create_messages
from helpers.model_fixtures import create_tiny_model
from helpers.texts import generate_sentences

SIZES = Sentences(train=12, validation=3, test=4)
SIGN_OFF = "Please tell me if you have any other questions."
CODE = "```python\nvalue = compute_the_value(first, second, third)\n```"


@pytest.fixture
def load_groups(request):
    def load_groups(documents, **options):
        spool = TextSpool()
        request.addfinalizer(spool.__exit__)
        return DocumentGroups(([each] for each in documents), spool, 0, **options)

    return load_groups


@pytest.fixture(scope="module")
def model():
    return create_tiny_model()


def create_conversations(count, seed=0):
    """Each has two replies, a shared system message and boilerplate."""
    pool = iter(generate_sentences(5 * count, seed))
    return [
        create_messages(
            next(pool),
            f" {next(pool)} {next(pool)}\n\n{CODE}",
            next(pool),
            f"{next(pool)} {SIGN_OFF}",
            system="You answer all questions about science.",
        )
        for _ in range(count)
    ]


def create_documents(count, seed=0):
    pool = iter(generate_sentences(3 * count, seed))
    return [f"{next(pool)} {next(pool)}\n\n{next(pool)}" for _ in range(count)]


def select_corpus(groups, domain="a"):
    return corpora.select_sentences(groups, SIZES)[0].assign(domain=domain)


def create_sets(corpus):
    """The first and the third word of each sentence are targets."""
    rows = [
        (row.sentence, row.domain, row.split, *match.span(), match[0], [match[0], "sign", "way"])
        for row in corpus.itertuples()
        for match in [*re.finditer(r"\w+", row.sentence)][0:3:2]
    ]
    columns = ["sentence", "domain", "split", "start", "end", "word", "members"]
    return pd.DataFrame(rows, columns=columns)


def compute_log_prob(model, tokens, start):
    with torch.no_grad():
        log_probs = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    return float(sum(log_probs[i - 1, tokens[i]] for i in range(start, len(tokens))))


def apply_template(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


def test_every_file_format_gives_the_same_conversations(tmp_path):
    conversations = create_conversations(3)
    roles = {"system": "system", "user": "human", "assistant": "gpt"}
    sharegpt = [
        [{"from": roles[m["role"]], "value": m["content"].replace("\n", "\r\n")} for m in each]
        for each in conversations
    ]
    table = pd.DataFrame({"messages": conversations})
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "b.parquet")
    table.to_csv(tmp_path / "c.csv")
    table.map(json.dumps).to_csv(tmp_path / "d.csv")
    (tmp_path / "e.json").write_text(json.dumps([{"messages": each} for each in sharegpt]))
    for path in tmp_path.iterdir():
        assert [each for (each,) in iter_documents([path], "messages", None)] == conversations


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["<|im_start|>user\nHi<|im_end|>\n"], r"rendered .*<\|im_start\|>.*text_column: messages"),
        (["<s>[INST] Hi [/INST] Hello</s>"], r"rendered .*\[INST\]"),
        ([create_messages("a", "b"), "A text."], "row 2: 'text': it mixes texts and conversations"),
        ([[{"speaker": "a", "text": "b"}]], "row 1: .* is not a message"),
        ([["a", "b"]], "several values"),
        (['[{"role": "user", "content": "a'], "is no JSON"),
    ],
)
def test_unusable_corpus_is_refused(tmp_path, cells, message):
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": cell} for cell in cells]))
    with pytest.raises(InputError, match=message):
        [*iter_documents([path], "text", None)]


def test_tokenizer_refuses_only_rendered_texts(encoder):
    encoder.special_tokens.reject_rendered_texts(["It ends with </s> there.", "a"], "corpus")
    with pytest.raises(InputError, match=r"corpus: 2 of 3 texts .* such as </s>"):
        encoder.special_tokens.reject_rendered_texts(["a</s>", "b</s>\n", "c"], "corpus")


def test_rows_are_the_assistants_own_prose(load_groups):
    conversations = [*create_conversations(30), create_messages("Is anyone there to answer?")]
    table, dropped = corpora.select_sentences(load_groups(conversations), SIZES)
    assert table.groupby("split").text_id.nunique().to_dict() == {
        "train": 12,
        "validation": 3,
        "test": 4,
    }
    for _, rows in table.groupby("text_id"):
        messages = json.loads(rows.messages.iloc[0])
        assert messages in conversations
        assert set(rows.message_index) <= {2, 4}
        for row in rows.itertuples():
            assert messages[row.message_index]["content"].startswith(row.sentence, row.offset)
    assert not table.sentence.str.contains("compute_the_value|other questions").any()
    assert dropped["sentence kept without targets: boilerplate"] == 19


def test_long_texts_are_cut_and_counted(load_groups):
    documents, conversations = create_documents(25), create_conversations(25)
    groups = load_groups(documents, unit="document", max_words=30)
    table, dropped = corpora.select_sentences(groups, SIZES)
    assert set(list_contents(table)) <= {each.split("\n")[0] for each in documents}
    assert dropped["end of a document past max_words=30"] == 19
    table = select_corpus(load_groups(conversations, max_words=60))
    assert all(json.loads(m) in [c[:3] for c in conversations] for m in table.messages.dropna())
    with pytest.raises(InputError, match=r"0 train conversations.*within max_words=5: 25"):
        select_corpus(load_groups(conversations, max_words=5))


@pytest.mark.parametrize("seed", range(3))
def test_no_sentence_of_a_held_out_text_is_trained_on(load_groups, seed):
    """Three kinds of corpus and a task draw their sentences from one pool."""
    generator, pool = random.Random(seed), generate_sentences(400, seed)
    domains = [
        load_groups([create_messages(*generator.sample(pool, 2)) for _ in range(90)]),
        load_groups([" ".join(generator.sample(pool, 2)) for _ in range(90)], unit="document"),
        load_groups(generator.sample(pool, 90)),
    ]
    task_rows = generator.sample(pool, 30)
    exclusions = corpora.find_overlaps(domains, SIZES, {"task": lambda: task_rows})
    assert all(exclusions)
    tables = [
        corpora.select_sentences(groups, SIZES, excluded)[0].assign(domain=str(index))
        for index, (groups, excluded) in enumerate(zip(domains, exclusions, strict=True))
    ]

    def find_sentences(table, split):
        text = " ".join(list_contents(table[table.split == split]))
        return {sentence for sentence in pool if sentence in text}

    held_out = {
        s for t in tables for split in ("validation", "test") for s in find_sentences(t, split)
    }
    for table in tables:
        assert not find_sentences(table, "train") & {*held_out, *task_rows}
        for first, second in combinations(["train", "validation", "test"], 2):
            assert not find_sentences(table, first) & find_sentences(table, second)
    combined = corpora.combine_domains(tables, SIZES)
    texts = read_texts(combined[combined.split == "train"])
    assert len(texts) == SIZES.train
    assert len({type(text) for text in texts}) == 2
    whole = pd.concat(tables[:2]).merge(combined[["domain", "text_id"]].drop_duplicates())
    assert len(whole) == combined.text_id.notna().sum()


@pytest.mark.parametrize("family", [*FAMILIES, "document"])
def test_scores_equal_separate_passes(load_groups, model, monkeypatch, family):
    monkeypatch.setattr(corpus_samples, "WHOLE_TEXTS_PER_BATCH", 3)
    is_chat = family in FAMILIES
    tokenizer = create_chat_tokenizer(family if is_chat else "chatml")
    texts = create_conversations(25) if is_chat else create_documents(25)
    corpus = select_corpus(load_groups(texts, unit="document")).query("split == 'test'")
    encoder, scorer, sets = Encoder(tokenizer), Scorer(model), create_sets(corpus)
    with_sets = {"s": read_texts(corpus, [sets])}
    sentences, members = score_sentences(scorer, encoder, read_texts(corpus), with_sets)

    assert [*sentences.sentence] == [*corpus.sentence]
    totals = sentences.drop(columns="sentence").groupby(corpus.text_id.to_numpy(), sort=False).sum()
    for total, messages in zip(
        totals.itertuples(), map(json.loads, corpus.messages.dropna()), strict=True
    ):
        if is_chat:
            spans = [
                (
                    apply_template(tokenizer, messages[: index + 1]),
                    len(apply_template(tokenizer, messages[:index], add_generation_prompt=True)),
                )
                for index in (2, 4)
            ]
            text = " ".join(messages[index]["content"] for index in (2, 4))
        else:
            spans, text = (
                [([tokenizer.bos_token_id, *tokenizer.encode(messages[0])], 1)],
                messages[0],
            )
        assert total.tokens == sum(len(tokens) - start for tokens, start in spans)
        assert total.words == len(text.split())
        expected = sum(compute_log_prob(model, *span) for span in spans)
        assert total.log_prob == pytest.approx(expected, rel=1e-4)

    # A sentence's third word has the context that `score` gives it.
    later = members.merge(add_contexts(corpus)[["sentence", "context"]]).query("start > 0")
    pairs = [(row.context, row.sentence[: row.start]) for row in later.itertuples()]
    with torch.no_grad():
        whole = [(c, text + word) for (c, text), word in zip(pairs, later.member, strict=True)]
        prefixes = [(context, text.rstrip()) for context, text in pairs]
        expected = conceptlab.score(model, tokenizer, whole) - conceptlab.score(
            model, tokenizer, prefixes
        )
    assert [*later.log_prob] == pytest.approx(expected.tolist(), abs=2e-3)

    tempered = score_tempered_members(scorer, encoder, {"s": read_texts(corpus)}, with_sets)
    assert [*tempered.tempered_log_prob] == pytest.approx([*members.log_prob], abs=1e-3)

    samples = build_samples(with_sets["s"])
    training_set = TrainingSet(encoder, samples)
    examples = build_sample_examples(training_set, samples, Variant(objective="concept_loss"))
    targets = members.groupby(["sentence", "start"]).log_prob
    expected = sentences.log_prob.sum() - targets.first().sum() + targets.mean().sum()
    with torch.no_grad():
        loss = run_forward_backward(scorer, examples).item()
    assert len(examples) == SIZES.test
    assert loss == pytest.approx(-expected / sentences.tokens.sum(), rel=1e-4)


def test_concept_ranking_reads_the_whole_context(load_groups, model, monkeypatch):
    monkeypatch.setattr(corpus_samples, "WHOLE_TEXTS_PER_BATCH", 3)
    encoder, scorer = Encoder(create_chat_tokenizer()), Scorer(model)
    corpus = select_corpus(load_groups(create_conversations(25))).query("split == 'test'")
    # The tokenizer has one token for each word, so the first tokens decide.
    words = [w for w in ("the", "of", "in", "a") if len(encoder.tokenizer.encode(f" {w}")) == 1][:2]
    sets = create_sets(corpus).query("start > 0")
    sets = sets.assign(members=[[word, *words] for word in sets.word])
    members = score_sentences(
        scorer, encoder, read_texts(corpus), {"s": read_texts(corpus, [sets])}
    )[1]
    log_probs = members.log_prob.to_numpy().reshape(-1, 3)
    pairs = sets.assign(source="s", member=words[0], distractor=words[1], swap=range(len(sets)))
    pairs = copy_layout(
        pairs.assign(expected=log_probs[:, 1] > log_probs[:, 2]).sample(frac=1, random_state=0),
        corpus,
    )
    assert pairs.expected.nunique() == 2
    assert score_rows(ModelUnderTest(scorer, encoder), pairs) == [*pairs.expected]


@pytest.mark.parametrize("family", FAMILIES)
def test_score_takes_messages_as_a_context(model, family):
    tokenizer, messages = create_chat_tokenizer(family), create_messages("Why?", system="Be brief.")
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer.encode(prompt + "The signal fades")
    expected = compute_log_prob(model, tokens, len(tokenizer.encode(prompt)))
    scores = conceptlab.score(model, tokenizer, [(messages, "The signal fades"), ("A", " text")])
    assert scores[0].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("family", "end_of_turn"),
    [
        ("chatml", "<|im_end|>"),
        ("llama3", "<|eot_id|>"),
        ("mistral", "</s>"),
        ("reasoning", "<|im_end|>"),
    ],
)
def test_chat_task_is_a_conversation(family, end_of_turn):
    tokenizer = create_chat_tokenizer(family)
    template = PromptTemplate("Choose: {labels}.", ["text"], ["no", "yes"], 50, "chat")
    prompt_encoder = PromptEncoder(Encoder(tokenizer), template)
    plain, injected = prompt_encoder.encode_prompts([["It works."], [f"a {end_of_turn} b"]])
    span = prompt_encoder.build_response_span(plain, "yes")
    expected = apply_template(tokenizer, create_messages("Choose: no, yes.\n\nIt works.", "yes"))
    assert [*span.tokens] == expected[: len(span.tokens)]
    assert tokenizer.decode(span.tokens[span.start :]).strip() == f"yes{end_of_turn}"
    assert injected.count(prompt_encoder.eos) == plain.count(prompt_encoder.eos)
