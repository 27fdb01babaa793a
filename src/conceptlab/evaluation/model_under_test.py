"""The `model` that a metric's function receives."""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor

from conceptlab.components.spans import Span, Tokens
from conceptlab.errors import DivergenceError
from conceptlab.modeling.chat_templates import STUDY_TEMPLATE_ARGUMENTS
from conceptlab.modeling.corpus_samples import CorpusText, build_samples
from conceptlab.modeling.encoded_text import tokenize_samples
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Context, Encoder
from conceptlab.scoring.scorer import Scorer


class ModelUnderTest:
    """The base or one post-trained model. Results are CPU tensors without gradients.

    With several ranks, each must make the same calls, and each gets the whole result.
    """

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._encoder = scorer, encoder

    def score(self, pairs: Iterable[tuple[Context, str]]) -> Tensor:
        """Return the summed log p(continuation | context) of each pair."""
        spans = self._encoder.encode_continuations([*pairs], **STUDY_TEMPLATE_ARGUMENTS)
        return self.score_spans(spans)

    def encode(self, texts: Iterable[str]) -> list[Tokens]:
        """Return each text's token ids, which begin with the start token."""
        return self._encoder.encode_texts([*texts])

    def encode_substitutes(self, texts: Sequence[CorpusText | Sentence]) -> list[list[Tokens]]:
        """For each target of `texts`, return the token ids up to the end of each substitute."""
        passages = chain(*tokenize_samples(self._encoder, build_samples(texts)))
        return [
            [s.tokens for s in spans[1:]] for each in passages for spans in each.encode_members()
        ]

    def score_spans(self, spans: Sequence[Span], keeps_documents: bool = False) -> Tensor:
        """Return the summed log-probability of each span's scored tokens.

        With `keeps_documents`, spans that branch from one long text share its pass.
        """
        try:
            scores = self._scorer.score_spans(spans, keeps_documents)
        except FloatingPointError as error:  # it must not be attributed to the metric's code
            raise DivergenceError(str(error)) from error
        return torch.tensor([score.log_prob for score in scores])

    def embed(self, texts: Iterable[str]) -> Tensor:
        """Return [texts, width]: the last hidden states, averaged over each text's tokens."""
        states = self._scorer.compute_layer_states(
            self.encode(texts), None, final_norm=True, layers=slice(-1, None)
        )
        if not states.isfinite().all():
            raise DivergenceError("The model returned a non-finite hidden state.")
        return states[0].cpu()
