"""What an objective receives. Only the spans that it reads are tokenized."""

from collections.abc import Sequence
from functools import cached_property
from random import Random

from conceptlab.components.spans import Span
from conceptlab.modeling.sentences import Sentence, encode_targets, normalize_weights
from conceptlab.modeling.tokenization import Encoder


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
        context = self._parent.text[: self.start]
        return self._parent.encoder.encode_continuations([(context, word) for word in words])

    def substitute_word(self, word: str) -> str:
        """Return the whole text, with `word` replacing the target."""
        return self._parent.text[: self.start] + word + self._parent.text[self.end :]


class EncodedText:
    """One training or validation text. `span` scores every token after the start token."""

    def __init__(
        self, encoder: Encoder, sentence: Sentence, span: Span, training_set: TrainingSet
    ) -> None:
        self.encoder, self.sentence, self.text = encoder, sentence, sentence.text
        self.span, self.training_set = span, training_set

    @cached_property
    def targets(self) -> list[EncodedTarget]:
        """The words that have a set. A variant without a source has none."""
        return [EncodedTarget(self, index) for index in range(len(self.sentence.targets))]

    @cached_property
    def member_spans(self) -> list[list[Span]]:
        return encode_targets(self.encoder, self.sentence)[1]

    @cached_property
    def random(self) -> Random:
        """A generator that depends on the run's seed and this text alone."""
        return Random(f"{self.training_set.seed} {self.text}")

    def encode_texts(self, texts: Sequence[str]) -> list[Span]:
        """Return a span like `span` for each of `texts`."""
        return [Span(tokens, 1) for tokens in self.encoder.encode_texts(texts)]


class TrainingSet:
    """A run's training split, for sampled negatives. It has no held-out text."""

    def __init__(self, encoder: Encoder, sentences: Sequence[Sentence], seed: int = 0) -> None:
        self._encoder, self.seed = encoder, seed
        self.texts = self.encode_sentences(sentences)

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Each target's own word, once for each occurrence."""
        return tuple(target.words[0] for text in self.texts for target in text.targets)

    def encode_sentences(self, sentences: Sequence[Sentence]) -> tuple[EncodedText, ...]:
        """Return texts that refer to this training set, without adding them to it."""
        encoded = self._encoder.encode_texts([sentence.text for sentence in sentences])
        return tuple(
            EncodedText(self._encoder, sentence, Span(tokens, 1), self)
            for sentence, tokens in zip(sentences, encoded, strict=True)
        )
