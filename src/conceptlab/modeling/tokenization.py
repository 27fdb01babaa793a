"""Tokenization, shared by training and evaluation."""

from collections.abc import Sequence
from typing import Any

from conceptlab.components.spans import Span, Tokens, count_common_prefix
from conceptlab.errors import InputError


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

    def encode_continuations(self, pairs: Sequence[tuple[str, str]]) -> list[Span]:
        """Tokenize each pair as one text, scored from the first token not in its context.

        Trailing spaces of a context belong to its continuation.
        """
        contexts = [context.rstrip(" ") if rest else context for context, rest in pairs]
        distinct = list(dict.fromkeys(contexts))
        own_tokens = dict(zip(distinct, self.encode_texts(distinct), strict=True))
        whole = self.encode_texts([context + rest for context, rest in pairs])
        return [
            Span(tokens, count_common_prefix(own_tokens[context], tokens))
            for context, tokens in zip(contexts, whole, strict=True)
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _tokenize(self, texts: Sequence[str], field: str) -> list[Any]:
        if not texts:
            return []
        encoded = self.tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            return_offsets_mapping=field == "offset_mapping",
            verbose=False,
        )
        return list(encoded[field])
