"""The spans of a tokenized passage, and of words that continue a prefix of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from conceptlab.components.spans import Span, count_common_prefix
from conceptlab.modeling.samples import Passage
from conceptlab.modeling.tokenization import Encoder, Tokenization

# A word is tokenized in a window of its context. The window's first tokens may differ from the
# text's, since it starts elsewhere, and its last ones may merge with the word. The tokens between
# must equal the text's: that overlap joins the two tokenizations.
MARGIN_TOKENS, OVERLAP_TOKENS = 3, 2


class Continuations(NamedTuple):
    context_length: int
    """The number of the text's tokens that are also its context's."""
    spans: list[Span]


class TokenizedPassage:
    """`span` scores the passage, as far as it is within `max_length`."""

    def __init__(
        self, encoder: Encoder, passage: Passage, tokenization: Tokenization, max_length: int | None
    ) -> None:
        self.encoder, self.passage, self.max_length = encoder, passage, max_length
        self._tokenization = tokenization
        self._prefix = (encoder.start_token,) if passage.has_start_token else ()
        # A token that straddles a boundary belongs to the later side.
        start = self._count_tokens(passage.start) if passage.start else 0
        tokens = (self._prefix + tokenization.tokens)[: self._count_tokens(passage.end)]
        tokens = tokens[:max_length]
        self.span = Span(tokens, min(max(start, 1), len(tokens)))

    def encode_members(self) -> list[list[Span]]:
        """Return each target's member spans, with its own first.

        The target's span is cut from the text's tokens, so that it is exactly the part of the
        next-token loss that the concept term replaces.
        """
        targets, offset = self.passage.sentence.targets, self.passage.offset
        continuations = self.encode_words([(t.start, t.substitutes) for t in targets])
        tokens, starts = self._prefix + self._tokenization.tokens, self._tokenization.starts
        members = []
        used = self.span.start  # a token that straddles two targets belongs to the first
        for target, (context_length, spans) in zip(targets, continuations, strict=True):
            start = max(used, context_length)
            used = max(start, len(self._prefix) + bisect_left(starts, offset + target.end))
            members.append([Span(tokens[:used], start), *spans])
        return members

    def encode_words(self, requests: Sequence[tuple[int, Sequence[str]]]) -> list[Continuations]:
        """For each (start, words), score the words after the passage's text before `start`."""
        escape = self.encoder.special_tokens.escape
        escaped = [(self.passage.offset + start, escape(list(words))) for start, words in requests]
        return self._encode_in_windows(escaped, 1)

    def encode_replacements(self, texts: Sequence[str]) -> list[Span]:
        """Return a span like `span` with each of `texts` as the passage's text."""
        rendered, _, end, offset, sentence, _ = self.passage
        before, after = rendered[:offset], rendered[offset + len(sentence.text) : end]
        copies = [before + self.encoder.special_tokens.escape(text) + after for text in texts]
        return [
            TokenizedPassage(
                self.encoder,
                self.passage._replace(rendered=copy, end=len(copy)),
                row,
                self.max_length,
            ).span
            for copy, row in zip(copies, self.encoder.tokenize_escaped(copies), strict=True)
        ]

    def _count_tokens(self, offset: int) -> int:
        """Return the number of tokens that end at or before the character `offset`."""
        return len(self._prefix) + bisect_right(self._tokenization.ends, offset)

    def _encode_in_windows(
        self, requests: Sequence[tuple[int, Sequence[str]]], scale: int
    ) -> list[Continuations]:
        """A request whose window does not overlap the text's tokens gets a larger window."""
        if not requests:
            return []
        windows = [self._find_window(end, scale) for end, _ in requests]
        contexts = [
            self.passage.rendered[start:end]
            for (start, _), (end, _) in zip(windows, requests, strict=True)
        ]
        own = self.encoder.tokenize_escaped([context.rstrip(" ") for context in contexts])
        pairs = zip(contexts, requests, strict=True)
        rows = iter(self.encoder.encode_escaped([c + w for c, (_, words) in pairs for w in words]))
        results = [
            self._join_window(*window, context, [*islice(rows, len(words))])
            for window, context, (_, words) in zip(windows, own, requests, strict=True)
        ]
        failed = [request for request, each in zip(requests, results, strict=True) if not each]
        retried = iter(self._encode_in_windows(failed, 4 * scale))
        return [result or next(retried) for result in results]

    def _find_window(self, end: int, scale: int) -> tuple[int, int]:
        """Return the window's first character, and the index of the overlap's first token.

        (0, 0) is the whole context, which needs no overlap.
        """
        starts, margin = self._tokenization.starts, scale * MARGIN_TOKENS
        index = bisect_left(starts, end) - margin - OVERLAP_TOKENS
        if index > margin:
            index = bisect_left(starts, starts[index])  # one character can be several tokens
        if index <= margin or not starts[index - margin]:
            return 0, 0
        return starts[index - margin], index

    def _join_window(
        self, offset: int, index: int, context: Tokenization, rows: Sequence[tuple[int, ...]]
    ) -> Continuations | None:
        tokens, starts, _ = self._tokenization
        skipped = bisect_left(context.starts, starts[index] - offset) if index else 0
        own = context.tokens[skipped:]
        shared = count_common_prefix(own, tokens[index : index + len(own)])
        lengths = [count_common_prefix(context.tokens, row) - skipped for row in rows]
        if index and (
            min([shared, *lengths]) < OVERLAP_TOKENS
            or context.starts[skipped] != starts[index] - offset
        ):
            return None
        prefix = self._prefix + tokens[:index]
        spans = [
            Span(prefix + row[skipped:], len(prefix) + length)
            for row, length in zip(rows, lengths, strict=True)
        ]
        return Continuations(len(prefix) + shared, spans)
