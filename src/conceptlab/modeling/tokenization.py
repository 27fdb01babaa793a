"""Tokenization, shared by training and evaluation."""

from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from conceptlab.components.messages import Message, normalize_messages
from conceptlab.components.spans import Span, Tokens, count_common_prefix
from conceptlab.errors import InputError
from conceptlab.modeling.chat_templates import render_context
from conceptlab.modeling.special_tokens import SpecialTokens

Context = str | Sequence[Message]
"""A text, or a conversation that the assistant's reply follows."""


class Tokenization(NamedTuple):
    """Tokens, with the character offsets at which each starts and ends."""

    tokens: Tokens
    starts: Sequence[int]
    ends: Sequence[int]


class Encoder:
    """Prepends one start token. Special-token strings in a text are encoded as plain text."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start is None:
            raise InputError("The tokenizer has neither a BOS nor an EOS token to start a text.")
        self.start_token: int = start

    def encode_texts(self, texts: Sequence[str]) -> list[Tokens]:
        return [(self.start_token, *ids) for ids in self._tokenize(texts, "input_ids")]

    def get_token_offsets(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the character offset of each token, without the start token."""
        return [[start for start, _ in row] for row in self._tokenize(texts, "offset_mapping")]

    def truncate_texts(self, texts: Sequence[str], limit: int) -> list[str]:
        """Return each text up to the end of its first `limit` tokens."""
        return [
            text[: starts[limit]].rstrip() if len(starts) > limit else text
            for text, starts in zip(texts, self.get_token_offsets(texts), strict=True)
        ]

    def encode_continuations(
        self, pairs: Sequence[tuple[Context, str]], **template_arguments: Any
    ) -> list[Span]:
        """Tokenize each pair as one text, scored from the first token not in its context.

        Trailing spaces of a context belong to its continuation. A conversation has the tokens of
        its chat template, and no start token besides.
        """
        escape = self.special_tokens.escape
        rendered = [
            (self._render_context(context, **template_arguments), escape(rest))
            for context, rest in pairs
        ]
        contexts = [context.rstrip(" ") if rest else context for context, rest in rendered]
        distinct = list(dict.fromkeys(contexts))
        own_tokens = dict(zip(distinct, self.encode_escaped(distinct), strict=True))
        whole = self.encode_escaped([context + rest for context, rest in rendered])
        spans = []
        for (original, _), context, tokens in zip(pairs, contexts, whole, strict=True):
            prefix = (self.start_token,) if isinstance(original, str) else ()
            start = len(prefix) + count_common_prefix(own_tokens[context], tokens)
            spans.append(Span(prefix + tokens, max(start, 1)))
        return spans

    @cached_property
    def special_tokens(self) -> SpecialTokens:
        return SpecialTokens(self.tokenizer)

    def encode_escaped(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the tokens of escaped strings, without a start token."""
        rows = self._tokenize(texts, "input_ids", split_special_tokens=False)
        return [
            tuple(ids) if self.special_tokens.unescape(text) == text else self._split(text).tokens
            for text, ids in zip(texts, rows, strict=True)
        ]

    def tokenize_escaped(self, texts: Sequence[str]) -> list[Tokenization]:
        """Like `encode_escaped`, with offsets."""
        rows = self._tokenize_with_offsets(texts, split_special_tokens=False)
        return [
            row if self.special_tokens.unescape(text) == text else self._split(text)
            for text, row in zip(texts, rows, strict=True)
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _render_context(self, context: Context, **arguments: Any) -> str:
        """Return `context` escaped."""
        if isinstance(context, str):
            return str(self.special_tokens.escape(context))
        messages = self.special_tokens.escape(normalize_messages(context))
        return render_context(self.tokenizer, messages, **arguments)

    def _split(self, text: str) -> Tokenization:
        """Tokenize an escaped string, with the plain text between its control tokens restored."""
        strings = self.special_tokens.strings
        whole = self._tokenize_with_offsets([text], split_special_tokens=False)[0]
        rows = list(zip(*whole, strict=True))
        # An unknown character also gets a special token, but not from that token's string.
        controls = [
            index
            for index, (token, start, end) in enumerate(rows)
            if token in strings and strings[token] in text[start:end]
        ]
        result: list[tuple[int, int, int]] = []
        for previous, index in zip([-1, *controls], [*controls, len(rows)], strict=True):
            offset = whole.ends[previous] if previous >= 0 else 0
            escaped = text[offset : whole.starts[index] if index < len(rows) else len(text)]
            if (plain := self.special_tokens.unescape(escaped)) == escaped:
                result += rows[previous + 1 : index]
            else:
                part = self._tokenize_with_offsets([plain], split_special_tokens=True)[0]
                result += [(t, offset + s, offset + e) for t, s, e in zip(*part, strict=True)]
            result += rows[index : index + 1]
        return Tokenization(*zip(*result, strict=True))

    def _tokenize_with_offsets(
        self, texts: Sequence[str], split_special_tokens: bool
    ) -> list[Tokenization]:
        if not texts:
            return []
        encoded = self._call_tokenizer(texts, split_special_tokens, True)
        return [
            Tokenization(
                tuple(ids), array("i", [o[0] for o in offsets]), array("i", [o[1] for o in offsets])
            )
            for ids, offsets in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        ]

    def _tokenize(
        self, texts: Sequence[str], field: str, split_special_tokens: bool = True
    ) -> list[Any]:
        if not texts:
            return []
        encoded = self._call_tokenizer(texts, split_special_tokens, field == "offset_mapping")
        return list(encoded[field])

    def _call_tokenizer(
        self, texts: Sequence[str], split_special_tokens: bool, return_offsets: bool
    ) -> Any:
        return self.tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=split_special_tokens,
            return_attention_mask=False,
            return_offsets_mapping=return_offsets,
            verbose=False,
        )
