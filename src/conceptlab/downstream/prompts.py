"""A task's rows as Alpaca prompts, each followed by a label and EOS."""

from collections.abc import Sequence
from dataclasses import dataclass

from conceptlab.components.spans import Span, Tokens
from conceptlab.errors import InputError
from conceptlab.modeling.tokenization import Encoder

# The prompt of Stanford Alpaca (Taori et al. 2023), which the NCP paper's Appendix B uses.
ALPACA = (
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n"
)


@dataclass(frozen=True)
class PromptTemplate:
    instruction: str
    columns: Sequence[str]
    labels: Sequence[str]
    max_column_tokens: int

    def render_prompt(self, row: Sequence[str]) -> str:
        named = zip(self.columns, row, strict=True)
        lines = [f"{name.capitalize()}: {text}" for name, text in named] if row[1:] else row
        instruction = self.instruction.replace("{labels}", ", ".join(self.labels))
        return ALPACA.format(instruction=instruction, input="\n".join(lines))


class PromptEncoder:
    def __init__(self, encoder: Encoder, template: PromptTemplate) -> None:
        self.encoder = encoder
        self.labels = list(template.labels)
        self._template = template
        self.eos: int = encoder.tokenizer.eos_token_id
        if self.eos is None:
            raise InputError("The tokenizer has no EOS token to end an answer.")
        # Every prompt ends alike, so one shows how each label is tokenized after any of them.
        sample = self._template.render_prompt(["text"] * len(template.columns))
        length = len(encoder.encode_texts([sample])[0])
        spans = encoder.encode_continuations([(sample, label) for label in self.labels])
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
        return self.encoder.encode_texts(self.render_prompts(rows))

    def build_response_span(
        self, prompt: Tokens, label: str, stop_token: int | None = None
    ) -> Span:
        """Return `label` after `prompt`, ended by `stop_token`: by default, the tokenizer's EOS."""
        merged_count, label_tokens = self._endings[label]
        start = len(prompt) - merged_count
        last_token = self.eos if stop_token is None else stop_token
        return Span((*prompt[:start], *label_tokens, last_token), start)
