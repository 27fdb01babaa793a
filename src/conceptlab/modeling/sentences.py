"""Sentences with their concept sets, as text and as spans."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from conceptlab.components.spans import Span, count_common_prefix
from conceptlab.modeling.tokenization import Encoder


class Target(NamedTuple):
    start: int
    end: int
    substitutes: Sequence[str]


class Sentence(NamedTuple):
    text: str
    targets: Sequence[Target] = ()


def attach_sets(sentences: pd.DataFrame, sets: Sequence[pd.DataFrame]) -> list[Sentence]:
    """A target whose source failed has no set, and counts as an ordinary word."""
    targets = defaultdict(list)
    for table in sets:
        for row in table[table.members.notna()].sort_values("start").to_dict("records"):
            target = Target(row["start"], row["end"], list(row["members"][1:]))
            targets[row["domain"], row["sentence"]].append(target)
    spans = zip(sentences.domain, sentences.sentence, strict=True)
    return [Sentence(text, targets[domain, text]) for domain, text in spans]


def encode_targets(encoder: Encoder, sentence: Sentence) -> tuple[Span, list[list[Span]]]:
    """Return the sentence's span, and each target's member spans with its own first.

    The target's span is cut from the sentence's tokens, so that it is exactly the part of the
    next-token loss that the concept term replaces.
    """
    text = sentence.text
    contexts = [text[: target.start] for target in sentence.targets]
    tokens, *context_tokens = encoder.encode_texts([text, *(c.rstrip(" ") for c in contexts)])
    token_starts = encoder.get_token_offsets([text])[0]
    pairs = zip(contexts, sentence.targets, strict=True)
    substitutes = iter(
        encoder.encode_continuations([(c, w) for c, t in pairs for w in t.substitutes])
    )
    members = []
    used = 1  # a token that straddles two targets belongs to the first
    for target, context in zip(sentence.targets, context_tokens, strict=True):
        start = max(used, count_common_prefix(context, tokens))
        used = max(start, 1 + bisect_left(token_starts, target.end))
        own = Span(tokens[:used], start)
        members.append([own, *(next(substitutes) for _ in target.substitutes)])
    return Span(tokens, 1), members
