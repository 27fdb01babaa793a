"""The sums that perplexities are made from, kept for each sentence and each member."""

from collections.abc import Mapping, Sequence
from operator import eq

import pandas as pd

from conceptlab.components.spans import Span
from conceptlab.modeling.encoded_text import encode_targets
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

MEMBER_COLUMNS = ["source", "sentence", "start", "member"]


def build_member_spans(
    encoder: Encoder, sets: Mapping[str, Sequence[Sentence]]
) -> tuple[pd.DataFrame, list[Span]]:
    """Return one row and one span per member of `sets`, each target before its substitutes."""
    rows, spans = [], []
    for source, sentences in sets.items():
        for sentence in sentences:
            for target, members in zip(
                sentence.targets, encode_targets(encoder, sentence)[1], strict=True
            ):
                words = [sentence.text[target.start : target.end], *target.substitutes]
                rows += [(source, sentence.text, target.start, word) for word in words]
                spans += members
    return pd.DataFrame(rows, columns=MEMBER_COLUMNS), spans


def score_sentences(
    scorer: Scorer,
    encoder: Encoder,
    texts: Sequence[str],
    sets: Mapping[str, Sequence[Sentence]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one row per text, and one per member of each source's sets, from one pass."""
    sentence_spans = [Span(tokens, 1) for tokens in encoder.encode_texts(texts)]
    per_member, spans = build_member_spans(encoder, sets)
    span_scores = scorer.score_spans([*sentence_spans, *spans])
    sentence_scores, member_scores = (
        span_scores[: len(sentence_spans)],
        span_scores[len(sentence_spans) :],
    )
    per_sentence = pd.DataFrame(
        {
            "sentence": texts,
            "log_prob": [span_score.log_prob for span_score in sentence_scores],
            "tokens": [span.length for span in sentence_spans],
            "words": [len(text.split()) for text in texts],
            "bytes": [len(text.encode()) for text in texts],
            "correct_tokens": [
                sum(map(eq, span_score.greedy_tokens, span.tokens[1:], strict=True))
                for span_score, span in zip(sentence_scores, sentence_spans, strict=True)
            ],
        }
    )
    return per_sentence, per_member.assign(log_prob=[r.log_prob for r in member_scores])
