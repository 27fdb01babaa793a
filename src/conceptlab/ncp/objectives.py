"""The summed loss of one sentence under each objective. Every sentence has weight 1."""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.config.training import Variant
from conceptlab.modeling.sentences import Sentence, encode_targets
from conceptlab.modeling.tokenization import Encoder
from conceptlab.training.trainer import Example


def build_concept_term(members: Sequence[Span], weight: float, variant: Variant) -> Term:
    if variant.kind == "mean_log":  # the paper's equation
        return Term(members, weight / len(members))
    return Term(_drop_extensions(members), weight, partial(_pool_log_mass, variant.mass_threshold))


def _drop_extensions(members: Sequence[Span]) -> list[Span]:
    """Drop spans that extend another: p("sum") already includes p("sum total")."""
    retained: list[Span] = []
    for span in sorted(members):
        if not retained or span.tokens[: len(retained[-1].tokens)] != retained[-1].tokens:
            retained.append(span)
    return retained


def _pool_log_mass(threshold: float | None, scores: Tensor) -> Tensor:
    total = scores.logsumexp(0)
    return total * (total < math.log(threshold)) if threshold else total


def build_ntp_terms(encoder: Encoder, sentence: Sentence, variant: Variant) -> list[Term]:
    return [Term([Span(encoder.encode_texts([sentence.text])[0], 1)])]


def build_augment_terms(encoder: Encoder, sentence: Sentence, variant: Variant) -> list[Term]:
    """Next-token loss, averaged over one copy for each (target, member) pair."""
    text, targets = sentence
    copies = [text[: t.start] + word + text[t.end :] for t in targets for word in t.substitutes]
    originals = max(len(targets), 1)  # each target's own copy is the sentence itself
    fraction = 1 / (originals + len(copies))
    original, *changed = (Span(tokens, 1) for tokens in encoder.encode_texts([text, *copies]))
    return [Term([original], originals * fraction), Term(changed, fraction)]


def build_concept_loss_terms(encoder: Encoder, sentence: Sentence, variant: Variant) -> list[Term]:
    """Return the next-token loss with the concept term in place of each target's tokens."""
    sentence_span, targets = encode_targets(encoder, sentence)
    terms = [Term([sentence_span])] if variant.other_tokens else []
    # The target's own tokens keep 1 - concept_weight, counting what `sentence_span` gives.
    own_weight = 1 - variant.concept_weight - variant.other_tokens
    for members in targets:
        terms.append(build_concept_term(members, variant.concept_weight, variant))
        terms.append(Term(members[:1], own_weight))
    return terms


OBJECTIVES = {
    "ntp": build_ntp_terms,
    "augment": build_augment_terms,
    "concept_loss": build_concept_loss_terms,
}


def build_examples(
    encoder: Encoder, sentences: Sequence[Sentence], variant: Variant
) -> list[Example]:
    """Under every objective, a sentence counts for the tokens of its original."""
    originals = encoder.encode_texts([sentence.text for sentence in sentences])
    return [
        Example(OBJECTIVES[variant.objective](encoder, sentence, variant), len(tokens) - 1)
        for sentence, tokens in zip(sentences, originals, strict=True)
    ]
