"""A text, a prompt with its completion, or a conversation, laid out as passages to score."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from conceptlab.components.messages import ASSISTANT, Message, normalize_messages
from conceptlab.components.spans import count_common_prefix
from conceptlab.errors import InputError
from conceptlab.modeling.chat_templates import locate_contents, render_messages
from conceptlab.modeling.sentences import Sentence, Target
from conceptlab.modeling.tokenization import Encoder


class MessageTarget(NamedTuple):
    """A `Target` in the content of `Sample.messages[message_index]`."""

    message_index: int
    start: int
    end: int
    substitutes: Sequence[str]
    weights: Sequence[float] | None = None


class Sample(NamedTuple):
    """`messages` is `[text]`, `[prompt, completion]`, or a conversation."""

    messages: Sequence[str] | Sequence[Message]
    targets: Sequence[MessageTarget] = ()
    prompt_count: int = 0
    """How many of `messages` are the prompt."""
    template_arguments: Mapping[str, Any] | None = None
    """Further arguments of `apply_chat_template`, such as `tools`."""


@dataclass(frozen=True)
class EncodingOptions:
    """The defaults are a study's."""

    completion_only: bool = True
    """No loss on a prompt."""
    assistant_only: bool = True
    """In a conversation, loss on the assistant's turns alone."""
    max_length: int | None = None
    """Keep the first tokens. A target is dropped unless each of its members fits."""
    add_start_token: bool = True
    """Strings only: a chat template writes its own special tokens."""
    add_end_token: bool = False
    """Strings only."""


class Passage(NamedTuple):
    """The characters `start:end` of the escaped string `rendered` are scored.

    They contain `sentence.text`, at `offset`.
    """

    rendered: str
    start: int
    end: int
    offset: int
    sentence: Sentence
    has_start_token: bool = False


def build_passages(
    encoder: Encoder, sample: Sample | Sentence, options: EncodingOptions
) -> list[Passage]:
    """Return passages in order, which score no character twice."""
    if isinstance(sample, Sentence):
        return [_build_text_passage(encoder, "", sample, options)]
    if not all(isinstance(message, str) for message in sample.messages):
        return _Conversation(encoder, sample).build_passages(options)
    texts = [str(text) for text in sample.messages]
    first = sample.prompt_count if options.completion_only else 0
    text, targets = "", []
    for sentence in _group_targets(texts, sample.targets)[first:]:
        targets += _shift_targets(sentence.targets, len(text))
        text += sentence.text
    return [_build_text_passage(encoder, "".join(texts[:first]), Sentence(text, targets), options)]


def _build_text_passage(
    encoder: Encoder, prompt: str, sentence: Sentence, options: EncodingOptions
) -> Passage:
    rendered = encoder.special_tokens.escape(prompt + sentence.text)
    if options.add_end_token:
        rendered += encoder.tokenizer.eos_token or ""
    start = len(prompt.rstrip(" "))
    return Passage(rendered, start, len(rendered), len(prompt), sentence, options.add_start_token)


def _group_targets(texts: Sequence[str], targets: Sequence[MessageTarget]) -> list[Sentence]:
    groups: list[list[Target]] = [[] for _ in texts]
    for index, start, end, substitutes, weights in sorted(targets, key=lambda target: target[:3]):
        if not (0 <= index < len(texts) and 0 <= start < end <= len(texts[index])):
            raise InputError(
                f"A target has message_index={index}, start={start}, end={end}, but the texts "
                f"have the lengths {[len(text) for text in texts]}. If a text was changed after "
                "its targets were found, find them again."
            )
        groups[index].append(Target(start, end, substitutes, weights))
    return [Sentence(text, group) for text, group in zip(texts, groups, strict=True)]


def _shift_targets(targets: Sequence[Target], offset: int) -> list[Target]:
    return [t._replace(start=t.start + offset, end=t.end + offset) for t in targets]


def _strip_sentence(sentence: Sentence) -> Sentence:
    text = sentence.text.strip()
    targets = _shift_targets(sentence.targets, len(sentence.text.lstrip()) - len(sentence.text))
    return Sentence(
        text, [t._replace(start=max(t.start, 0), end=min(t.end, len(text))) for t in targets]
    )


class _Conversation:
    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        messages = normalize_messages(sample.messages)
        contents = _group_targets([message["content"] for message in messages], sample.targets)
        self._sentences = [_strip_sentence(content) for content in contents]
        self._tokenizer, self._prompt_count = encoder.tokenizer, sample.prompt_count
        self._messages = encoder.special_tokens.escape(messages)
        self._arguments = dict(sample.template_arguments or {})
        for name in self._arguments.keys() & {"tools", "documents"}:
            self._arguments[name] = encoder.special_tokens.escape(self._arguments[name])
        self._rendered = self._render(len(messages))
        self._offsets = self._locate(len(messages), self._rendered)

    def build_passages(self, options: EncodingOptions) -> list[Passage]:
        indices = range(self._prompt_count if options.completion_only else 0, len(self._messages))
        if options.assistant_only:
            return [self._build_turn(i) for i in indices if self._messages[i]["role"] == ASSISTANT]
        start = self._find_reply(indices.start, self._rendered) if indices.start else 0
        located = [i for i in indices if self._offsets.get(i, -1) >= start]
        for index in set(indices).difference(located):
            self._reject_targets(index)
        passages = []
        for index in sorted(located, key=self._offsets.__getitem__):
            offset, sentence = self._offsets[index], self._sentences[index]
            end = offset + len(sentence.text)
            passages.append(Passage(self._rendered, start, end, offset, sentence))
            start = end
        last = (
            passages.pop() if passages else Passage(self._rendered, start, 0, start, Sentence(""))
        )
        return [*passages, last._replace(end=len(self._rendered))]

    def _build_turn(self, index: int) -> Passage:
        """Score all that the template adds to the generation prompt, with the end-of-turn token."""
        turn = self._render(index + 1)
        rendered, offsets = self._rendered, self._offsets
        if not rendered.startswith(turn):  # some templates render the last turn differently
            rendered, offsets = turn, self._locate(index + 1, turn)
        start = self._find_reply(index, turn) if index else offsets.get(index, 0)
        if index not in offsets:
            self._reject_targets(index)
            return Passage(rendered, start, len(turn), start, Sentence(""))
        start = len(turn[: min(start, offsets[index])].rstrip(" "))
        return Passage(rendered, start, len(turn), offsets[index], self._sentences[index])

    def _find_reply(self, index: int, rendered: str) -> int:
        """Return the offset at which `rendered` leaves the prompt for the message at `index`."""
        prompt = self._render(index, add_generation_prompt=True)
        if rendered.startswith(prompt):
            return len(prompt.rstrip(" "))
        return count_common_prefix(tuple(map(ord, prompt)), tuple(map(ord, rendered)))

    def _reject_targets(self, index: int) -> None:
        if (sentence := self._sentences[index]).targets:
            raise InputError(
                f"The chat template omits or rewrites message {index}, "
                f"{reprlib.repr(sentence.text)}, so its targets cannot be located. Use a template "
                "that keeps the content, or remove from the content what the template removes."
            )

    def _render(self, count: int, **arguments: Any) -> str:
        messages = self._messages[:count]
        return render_messages(self._tokenizer, messages, **self._arguments | arguments)

    def _locate(self, count: int, rendered: str) -> dict[int, int]:
        return locate_contents(self._tokenizer, self._messages[:count], rendered, **self._arguments)
