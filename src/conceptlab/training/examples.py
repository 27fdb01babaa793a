"""Texts as training examples, under a variant's objective."""

from collections.abc import Iterator, Sequence

from conceptlab.components.loading import bind_settings
from conceptlab.config.training import Variant
from conceptlab.modeling.encoded_text import EncodedText, TrainingSet
from conceptlab.modeling.samples import Sample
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


def build_sample_examples(
    training_set: TrainingSet, samples: Sequence[Sample | Sentence], variant: Variant
) -> list[Example]:
    """Return one example for each sample, with the terms of all its texts."""
    groups = training_set.encode_samples(samples)
    examples = iter(apply_objective([text for group in groups for text in group], variant))
    return [
        Example([term for each in own for term in each.terms], sum(e.token_count for e in own))
        for own in ([next(examples) for _ in group] for group in groups)
    ]


class LazyBatches(Sequence[list[Example]]):
    """Builds a batch's examples when it is read.

    Each member's span holds all tokens before it, so a long text's terms take megabytes.
    """

    def __init__(
        self,
        training_set: TrainingSet,
        batches: Sequence[Sequence[Sample | Sentence]],
        variant: Variant,
    ) -> None:
        self._training_set, self._batches, self._variant = training_set, batches, variant

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> list[Example]:  # type: ignore[override]
        return build_sample_examples(self._training_set, self._batches[index], self._variant)

    def __iter__(self) -> Iterator[list[Example]]:
        """The inherited method would take an objective's `IndexError` for the end."""
        return map(self.__getitem__, range(len(self)))
