"""Texts as training examples, under a variant's objective."""

from collections.abc import Sequence

from conceptlab.components.loading import bind_settings
from conceptlab.config.training import Variant
from conceptlab.modeling.encoded_text import EncodedText, TrainingSet
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.training.term_checks import check_terms
from conceptlab.training.trainer import Example


def apply_objective(texts: Sequence[EncodedText], variant: Variant) -> list[Example]:
    """Under every objective, a text counts for the tokens of its original."""
    component = variant.component
    build_terms = bind_settings(component, variant.settings)
    examples = [Example(build_terms(text), text.span.length) for text in texts]
    if component.is_built_in or not texts:
        return examples
    vocabulary_size = len(texts[0].encoder.tokenizer)
    return [
        example._replace(terms=check_terms(example.terms, variant.objective, vocabulary_size))
        for example in examples
    ]


def build_examples(
    encoder: Encoder, sentences: Sequence[Sentence], variant: Variant, seed: int = 0
) -> list[Example]:
    """Return the examples of a training set that consists of `sentences`."""
    return apply_objective(TrainingSet(encoder, sentences, seed).texts, variant)
