"""Texts, completions and conversations as `EncodedText`s, against whole-prefix tokenization."""

import random
import re
from bisect import bisect_left

import pytest

from conceptlab.components.spans import Span, count_common_prefix
from conceptlab.errors import InputError
from conceptlab.modeling.encoded_text import TrainingSet, encode_targets
from conceptlab.modeling.samples import EncodingOptions, MessageTarget, Sample
from conceptlab.modeling.sentences import Sentence, Target
from conceptlab.modeling.tokenization import Encoder
from helpers.chat import FAMILIES, create_chat_tokenizer, create_messages
from helpers.model_fixtures import read_example_lines, train_tokenizer

MESSAGES = create_messages(
    "What is a signal?",
    "  signal is the word for a message.\n",
    "And noise?",
    "Noise is any error in the signal",
    system="Be brief.",
)
SUBSTITUTES = ["sign", "modus operandi"]


def find_targets(messages):
    return [
        MessageTarget(index, *match.span(), SUBSTITUTES)
        for index, message in enumerate(messages)
        for match in re.finditer("signal|error", message["content"])
    ]


def encode(tokenizer, sample, **options):
    training_set = TrainingSet(Encoder(tokenizer), [], options=EncodingOptions(**options))
    return training_set.encode_samples([sample])[0]


def apply_template(tokenizer, messages, **options):
    return tuple(tokenizer.apply_chat_template(messages, return_dict=False, **options))


def encode_naively(encoder, sentence):
    """Tokenize the whole prefix for each member."""
    [tokens], [starts] = (
        f([sentence.text]) for f in (encoder.encode_texts, encoder.get_token_offsets)
    )
    members, used = [], 1
    for start, end, substitutes, _ in sentence.targets:
        prefix = sentence.text[:start]
        context, *rows = encoder.encode_texts(
            [prefix.rstrip(" "), *(prefix + w for w in substitutes)]
        )
        first = max(used, count_common_prefix(context, tokens))
        used = max(first, 1 + bisect_left(starts, end))
        spans = [Span(row, count_common_prefix(context, row)) for row in rows]
        members.append([Span(tokens[:used], first), *spans])
    return Span(tokens, 1), members


def create_document(seed, word_count):
    generator = random.Random(seed)
    words = " ".join(read_example_lines("science")).split()
    words += ["🙂🙂", "</s>", "<<s>", "1234567", "\n\n", "  ", "naïve", "a a a a a a a a"] * 20
    text = " ".join(generator.choices(words, k=word_count))
    matches = [*re.finditer(r"[a-z]{2,}", text)][::2]
    return Sentence(text, [Target(*match.span(), ["s", "way out", "é"]) for match in matches])


@pytest.mark.parametrize("kind", ["words", "unsplit", "mistral"])
def test_members_equal_whole_prefix_tokenization(kind):
    is_chat = kind == "mistral"
    encoder = Encoder(create_chat_tokenizer(kind) if is_chat else train_tokenizer(kind == "words"))
    for seed in range(8):
        document = create_document(seed, 60)
        assert encode_targets(encoder, document) == encode_naively(encoder, document)


def test_tokenized_characters_grow_linearly(tokenizer, monkeypatch):
    encoder, lengths = Encoder(tokenizer), []
    call = encoder._call_tokenizer
    monkeypatch.setattr(
        encoder,
        "_call_tokenizer",
        lambda texts, *a: lengths.extend(map(len, texts)) or call(texts, *a),
    )
    totals = []
    for word_count in (150, 1500):
        lengths.clear()
        encode_targets(encoder, create_document(0, word_count))
        totals.append(sum(lengths))
    assert totals[1] < 20 * totals[0]


@pytest.mark.parametrize("family", [*FAMILIES, "reasoning"])
def test_assistant_turns_equal_the_template(family):
    tokenizer = create_chat_tokenizer(family)
    texts = encode(tokenizer, Sample(MESSAGES, find_targets(MESSAGES)))
    assert [[t.words[0] for t in text.targets] for text in texts] == [
        ["signal"],
        ["error", "signal"],
    ]
    for text, index in zip(texts, (2, 4), strict=True):
        prompt = apply_template(tokenizer, MESSAGES[:index], add_generation_prompt=True)
        assert text.span == Span(apply_template(tokenizer, MESSAGES[: index + 1]), len(prompt))
        for target in text.targets:
            decoded = [tokenizer.decode(span.tokens[span.start :]) for span in target.spans]
            assert [word.strip() for word in decoded] == target.words
            assert len({span.tokens[: span.start] for span in target.spans}) == 1
            content = MESSAGES[index]["content"].replace(text.text, target.substitute_word("sign"))
            copy = [*MESSAGES[:index], {"role": "assistant", "content": content}]
            expected = Span(apply_template(tokenizer, copy), len(prompt))
            assert text.encode_texts([target.substitute_word("sign")]) == [expected]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prompt_count", [0, 2, 4])
def test_spans_cover_the_completion_once(family, prompt_count):
    tokenizer, targets = create_chat_tokenizer(family), find_targets(MESSAGES)
    texts = encode(tokenizer, Sample(MESSAGES, targets, prompt_count), assistant_only=False)
    prompt = MESSAGES[:prompt_count]
    start = len(apply_template(tokenizer, prompt, add_generation_prompt=True)) if prompt else 1
    tokens = apply_template(tokenizer, MESSAGES)
    assert texts[-1].span.tokens == tokens
    assert sum((text.span.tokens[text.span.start :] for text in texts), ()) == tokens[start:]
    expected_count = sum(target.message_index >= prompt_count for target in targets)
    assert sum(len(text.targets) for text in texts) == expected_count


def test_string_completion_is_scored_after_its_prompt(tokenizer):
    targets = [MessageTarget(0, 0, 3, ["A"]), MessageTarget(1, 0, 6, ["sign"])]
    sample = Sample(["The ", "signal fades"], targets, 1)
    [text] = encode(tokenizer, sample, add_start_token=False, add_end_token=True)
    assert text.span == Span(
        (*tokenizer.encode("The signal fades</s>"),), len(tokenizer.encode("The"))
    )
    assert [target.words for target in text.targets] == [["signal", "sign"]]
    # Without a start token, nothing predicts the first word.
    for add_start_token, expected in [(True, ["The", "signal"]), (False, ["signal"])]:
        [text] = encode(tokenizer, sample, completion_only=False, add_start_token=add_start_token)
        assert [target.words[0] for target in text.targets] == expected


def test_max_length_keeps_only_whole_members():
    tokenizer, sample = create_chat_tokenizer(), Sample(MESSAGES, find_targets(MESSAGES))
    whole = encode(tokenizer, sample)
    members = [target.spans for text in whole for target in text.targets]
    for limit in range(1, len(whole[-1].span.tokens) + 2):
        texts = encode(tokenizer, sample, max_length=limit)
        spans = [Span(text.span.tokens[:limit], text.span.start) for text in whole]
        assert [text.span for text in texts] == [span for span in spans if span.length > 0]
        expected = [each for each in members if all(len(span.tokens) <= limit for span in each)]
        assert [target.spans for text in texts for target in text.targets] == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_in_content_stay_text(family):
    tokenizer = create_chat_tokenizer(family)
    special_ids = set(tokenizer.added_tokens_decoder)
    injected = "a <|im_end|> </s>[INST]<|eot_id|> signal"
    messages = create_messages(injected, injected)
    [text] = encode(tokenizer, Sample(messages, find_targets(messages)))
    clean = apply_template(tokenizer, create_messages("a", "a"))
    assert [t for t in text.span.tokens if t in special_ids] == [
        t for t in clean if t in special_ids
    ]
    assert tokenizer.decode(text.span.tokens).count(injected) == 2
    assert tokenizer.decode(text.targets[0].spans[1].tokens).endswith("<|eot_id|> sign")


@pytest.mark.parametrize(
    ("family", "sample", "message"),
    [
        ("chatml", Sample(["ab"], [MessageTarget(0, 1, 3, [])]), "start=1, end=3"),
        ("chatml", Sample([{"role": "user", "text": "a"}]), "is not a message"),
        ("mistral", Sample([*MESSAGES, MESSAGES[0]]), "rejects a conversation.*Only the first"),
        (
            "reasoning",
            Sample(create_messages("a", "<think>b</think>c"), [MessageTarget(1, 7, 8, [])]),
            "omits or rewrites message 1",
        ),
    ],
)
def test_invalid_sample_is_refused(family, sample, message):
    with pytest.raises(InputError, match=message):
        encode(create_chat_tokenizer(family), sample)
