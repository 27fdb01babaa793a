"""What an objective receives. A text's members are tokenized when they are first read."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched, chain
from random import Random

from conceptlab.components.spans import Span
from conceptlab.modeling.member_spans import TokenizedPassage
from conceptlab.modeling.samples import EncodingOptions, Sample, build_passages
from conceptlab.modeling.sentences import Sentence, normalize_weights
from conceptlab.modeling.tokenization import Encoder

TOKENIZER_BATCH_SIZE = 256
STUDY_OPTIONS = EncodingOptions()


def tokenize_samples(
    encoder: Encoder, samples: Sequence[Sample | Sentence], options: EncodingOptions = STUDY_OPTIONS
) -> list[list[TokenizedPassage]]:
    """Return each sample's passages. Their spans score no token twice."""
    results = []
    for batch in batched(samples, TOKENIZER_BATCH_SIZE, strict=False):
        groups = [build_passages(encoder, sample, options) for sample in batch]
        strings = list(dict.fromkeys(passage.rendered for passage in chain(*groups)))
        rows = dict(zip(strings, encoder.tokenize_escaped(strings), strict=True))
        results += [
            [TokenizedPassage(encoder, p, rows[p.rendered], options.max_length) for p in group]
            for group in groups
        ]
    return results


def encode_targets(encoder: Encoder, sentence: Sentence) -> tuple[Span, list[list[Span]]]:
    """Return the sentence's span, and each target's member spans with its own first."""
    [[passage]] = tokenize_samples(encoder, [sentence])
    return passage.span, passage.encode_members()


class EncodedTarget:
    """The characters `start:end` of a text, and their concept set.

    `words`, `spans` and `weights` are aligned, with the target itself first. `weights` sum to 1.
    """

    def __init__(self, parent: EncodedText, index: int) -> None:
        self._parent, self._index = parent, index
        self.start, self.end, substitutes, weights = parent.sentence.targets[index]
        self.words = [parent.text[self.start : self.end], *substitutes]
        self.weights = normalize_weights(self.words, weights)

    @property
    def spans(self) -> list[Span]:
        """Each member, scored after the text before the target."""
        return [*self._parent.member_spans[self._index]]

    def encode_words(self, words: Sequence[str]) -> list[Span]:
        """Return the span of each of `words` after the text before the target."""
        return self._parent.passage.encode_words([(self.start, words)])[0].spans

    def substitute_word(self, word: str) -> str:
        """Return the whole text, with `word` replacing the target."""
        return self._parent.text[: self.start] + word + self._parent.text[self.end :]


class EncodedText:
    """A text, a completion, or one message of a conversation.

    `span` scores its tokens after all that precedes it: a start token, a prompt or earlier turns.
    """

    def __init__(self, passage: TokenizedPassage, training_set: TrainingSet) -> None:
        self.passage, self.training_set = passage, training_set
        self.encoder, self.span = passage.encoder, passage.span
        self.sentence = passage.passage.sentence
        self.text = self.sentence.text

    @cached_property
    def targets(self) -> list[EncodedTarget]:
        """The words that have a set. A variant without a source has none."""
        indices = range(len(self.sentence.targets))
        return [EncodedTarget(self, index) for index in indices if self._is_scorable(index)]

    @cached_property
    def member_spans(self) -> list[list[Span]]:
        return self.passage.encode_members()

    @cached_property
    def random(self) -> Random:
        """A generator that depends on the run's seed and this text alone."""
        return Random(f"{self.training_set.seed} {self.text}")

    def encode_texts(self, texts: Sequence[str]) -> list[Span]:
        """Return a span like `span` for each of `texts`, in this text's context."""
        return self.passage.encode_replacements(texts)

    def _is_scorable(self, index: int) -> bool:
        """Whether each member of the target follows some token, and ends within `max_length`."""
        limit = self.passage.max_length
        if limit is None and self.passage.passage.has_start_token:
            return True
        spans = self.member_spans[index]
        return all(span.start and len(span.tokens) <= (limit or len(span.tokens)) for span in spans)


class TrainingSet:
    """A run's training split, for sampled negatives. It has no held-out text."""

    def __init__(
        self,
        encoder: Encoder,
        samples: Sequence[Sample | Sentence],
        seed: int = 0,
        options: EncodingOptions = STUDY_OPTIONS,
    ) -> None:
        self._encoder, self._samples, self._options = encoder, samples, options
        self.seed = seed

    @cached_property
    def texts(self) -> tuple[EncodedText, ...]:
        return self.encode_sentences(self._samples)

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Each target's own word, once for each occurrence."""
        return tuple(
            text.text[target.start : target.end]
            for text in self.texts
            for target in text.sentence.targets
        )

    def encode_samples(self, samples: Sequence[Sample | Sentence]) -> list[list[EncodedText]]:
        """Return each sample's texts, which refer to this training set without joining it.

        A sample has one for each passage with a scored token, so it may have none.
        """
        return [
            [EncodedText(passage, self) for passage in passages if passage.span.length]
            for passages in tokenize_samples(self._encoder, samples, self._options)
        ]

    def encode_sentences(self, samples: Sequence[Sample | Sentence]) -> tuple[EncodedText, ...]:
        """Return the texts of `encode_samples` as one sequence."""
        return tuple(chain.from_iterable(self.encode_samples(samples)))
