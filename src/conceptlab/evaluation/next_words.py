"""The paper's qualitative comparison: what a model expects next."""

from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer


def predict_next_words(
    scorer: Scorer, encoder: Encoder, prompt: str, count: int = 5
) -> list[tuple[str, float]]:
    """Return the `count` most probable next tokens with their probabilities."""
    context = encoder.encode_texts([prompt.rstrip(" ")])[0]
    top = scorer.predict_next_token(context).exp().topk(count)
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    return [(encoder.decode([token]), probability) for token, probability in pairs]
