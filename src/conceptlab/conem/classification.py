"""Generative classification: the label whose prompts make the text most probable."""

from collections.abc import Sequence

import pandas as pd
import torch

from conceptlab.components.spans import Span
from conceptlab.conem.embeddings import ConceptTable, LabelPrompts
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer


def get_truncated_texts(encoder: Encoder, rows: pd.DataFrame, max_tokens: int) -> list[str]:
    return encoder.truncate_texts(
        [" ".join(filter(None, texts)) for texts in rows.texts], max_tokens
    )


def build_concept_spans(
    encoder: Encoder, table: ConceptTable, prompts: LabelPrompts, texts: Sequence[str]
) -> list[list[Span]]:
    """Return one span per text and label: the start token, the label's concepts, the text."""
    starts = [(encoder.start_token, *table.get_token_ids(slots)) for slots in prompts.slots]
    encoded = encoder.encode_texts([f" {text}" for text in texts])
    return [[Span(start + tokens[1:], len(start)) for start in starts] for tokens in encoded]


def score_with_concepts(
    scorer: Scorer,
    encoder: Encoder,
    table: ConceptTable,
    prompts: LabelPrompts,
    texts: Sequence[str],
) -> torch.Tensor:
    """Return [texts, labels] values of log p(text | the label's concepts)."""
    spans = [span for row in build_concept_spans(encoder, table, prompts, texts) for span in row]
    return _score_spans(scorer, spans).view(len(texts), -1)


def score_with_descriptions(
    scorer: Scorer, encoder: Encoder, descriptions: Sequence[Sequence[str]], texts: Sequence[str]
) -> torch.Tensor:
    """Return [texts, labels] log-probabilities, pooled over each label's `descriptions`."""
    pairs = [(each, f" {text}") for text in texts for label in descriptions for each in label]
    scores = _score_spans(scorer, encoder.encode_continuations(pairs))
    return scores.view(len(texts), len(descriptions), -1).logsumexp(-1)


def score_with_gen_z(
    scorer: Scorer,
    encoder: Encoder,
    templates: Sequence[str],
    kind: str,
    labels: Sequence[str],
    texts: Sequence[str],
) -> torch.Tensor:
    """Score as Gen-Z (Kumar, Park and Tsvetkov): several descriptions, and quoted texts."""
    descriptions = [
        [template.replace("{kind}", kind).replace("{label}", label) for template in templates]
        for label in labels
    ]
    return score_with_descriptions(scorer, encoder, descriptions, [f'"{text}"' for text in texts])


def build_predictions(
    rows: pd.DataFrame, labels: Sequence[str], scores: torch.Tensor
) -> pd.DataFrame:
    best = [labels[index] for index in scores.argmax(1).tolist()]
    return rows.drop(columns="split").assign(prediction=best, scores=scores.tolist())


def _score_spans(scorer: Scorer, spans: Sequence[Span]) -> torch.Tensor:
    return torch.tensor(
        [span_score.log_prob for span_score in scorer.score_spans(spans)], dtype=torch.float64
    )
