"""A task's rows as Alpaca or chat prompts, each followed by a label and an end token."""

from collections.abc import Sequence
from dataclasses import dataclass

from conceptlab.components.messages import ASSISTANT
from conceptlab.components.spans import Span, Tokens, count_common_prefix
from conceptlab.errors import InputError
from conceptlab.modeling.chat_templates import STUDY_TEMPLATE_ARGUMENTS
from conceptlab.modeling.samples import (
    EncodingOptions,
    MessageTarget,
    Passage,
    Sample,
    build_passages,
)
from conceptlab.modeling.tokenization import Encoder

# The prompt of Stanford Alpaca (Taori et al. 2023), which the NCP paper's Appendix B uses.
ALPACA = (
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n"
)
CHAT_MESSAGE = "{instruction}\n\n{input}"


@dataclass(frozen=True)
class PromptTemplate:
    instruction: str
    columns: Sequence[str]
    labels: Sequence[str]
    max_column_tokens: int
    prompt_format: str = "alpaca"

    def render_prompt(self, row: Sequence[str]) -> str:
        """Return the Alpaca prompt, or the content of the user's message."""
        named = zip(self.columns, row, strict=True)
        lines = [f"{name.capitalize()}: {text}" for name, text in named] if row[1:] else row
        instruction = self.instruction.replace("{labels}", ", ".join(self.labels))
        layout = CHAT_MESSAGE if self.prompt_format == "chat" else ALPACA
        return layout.format(instruction=instruction, input="\n".join(lines))


class PromptEncoder:
    def __init__(self, encoder: Encoder, template: PromptTemplate) -> None:
        self.encoder = encoder
        self.labels = list(template.labels)
        self._template = template
        self._is_chat = template.prompt_format == "chat"
        # Every prompt ends alike, so one shows how each label is tokenized after any of them.
        sample = self._template.render_prompt(["text"] * len(template.columns))
        self.eos: int = encoder.tokenizer.eos_token_id
        """Ends a label in training: EOS, or the chat template's end-of-turn token."""
        if self._is_chat:
            reply = self._build_reply(sample)
            self.eos = self._find_end_of_turn(reply)
            length, spans = self._encode_chat_labels(reply)
        else:
            length = len(encoder.encode_texts([sample])[0])
            spans = encoder.encode_continuations([(sample, label) for label in self.labels])
        if self.eos is None:
            raise InputError("The tokenizer has no EOS token to end an answer.")
        self._endings = {
            label: (length - span.start, span.tokens[span.start :])
            for label, span in zip(self.labels, spans, strict=True)
        }
        self.max_label_tokens = max(span.length for span in spans)

    def render_prompts(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """Return each row's prompt, with each column truncated to `max_column_tokens`."""
        limit = self._template.max_column_tokens
        columns = [self.encoder.truncate_texts(column, limit) for column in zip(*rows, strict=True)]
        return [self._template.render_prompt(row) for row in zip(*columns, strict=True)]

    def encode_prompts(self, rows: Sequence[Sequence[str]]) -> list[Tokens]:
        prompts = self.render_prompts(rows)
        if not self._is_chat:
            return self.encoder.encode_texts(prompts)
        replies = map(self._build_reply, prompts)
        return self.encoder.encode_escaped([r.rendered[: r.offset].rstrip(" ") for r in replies])

    def build_response_span(
        self, prompt: Tokens, label: str, stop_token: int | None = None
    ) -> Span:
        """Return `label` after `prompt`, ended by `stop_token`: by default, `eos`."""
        merged_count, label_tokens = self._endings[label]
        start = len(prompt) - merged_count
        last_token = self.eos if stop_token is None else stop_token
        return Span((*prompt[:start], *label_tokens, last_token), start)

    def _build_reply(self, prompt: str) -> Passage:
        """The model continues all that the template writes before a reply's content."""
        messages = [{"role": "user", "content": prompt}, {"role": ASSISTANT, "content": "label"}]
        target = MessageTarget(1, 0, len("label"), [])  # so a template that drops it is an error
        sample = Sample(messages, [target], template_arguments=STUDY_TEMPLATE_ARGUMENTS)
        return build_passages(self.encoder, sample, EncodingOptions())[0]

    def _find_end_of_turn(self, reply: Passage) -> int:
        """Return the first special token after the reply's content, or else EOS."""
        ending = reply.rendered[reply.offset + len(reply.sentence.text) : reply.end]
        special_tokens = self.encoder.special_tokens.strings
        return next(
            (t for t in self.encoder.encode_escaped([ending])[0] if t in special_tokens), self.eos
        )

    def _encode_chat_labels(self, reply: Passage) -> tuple[int, list[Span]]:
        """Return the token count of the reply's prompt, and each label's span after it."""
        context, labels = (
            reply.rendered[: reply.offset],
            self.encoder.special_tokens.escape(self.labels),
        )
        prompt, *rows = self.encoder.encode_escaped(
            [context.rstrip(" "), *(context + label for label in labels)]
        )
        return len(prompt), [Span(row, count_common_prefix(prompt, row)) for row in rows]
