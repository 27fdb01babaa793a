"""Training one variant on one domain."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from conceptlab.components.terms import DistributionTerm
from conceptlab.config.training import PostTraining, Variant
from conceptlab.modeling.encoded_text import TrainingSet
from conceptlab.modeling.samples import Sample
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import LazyBatches, build_sample_examples
from conceptlab.training.tracking import Tracker
from conceptlab.training.trainer import Example, Trainer, create_epoch_batches


def post_train(
    scorer: Scorer,
    encoder: Encoder,
    training: Sequence[Sample | Sentence],
    validation: Sequence[Sample | Sentence],
    *,
    variant: Variant,
    config: PostTraining,
    seed: int,
    checkpoint_directory: Path | None = None,
    tracker: Tracker | None = None,
    load_frozen_base: Callable[[], Scorer] | None = None,
) -> list[dict[str, Any]]:
    """Return the loss curve. The order of texts depends on the seed alone.

    With full weights, `load_frozen_base` is called if a term uses the base's distribution.
    """
    training_set = TrainingSet(encoder, training, seed)
    held_out = build_sample_examples(training_set, validation, variant)
    schedule = (config.batch_size, config.epochs, seed)
    batches: Sequence[Sequence[Example]]
    if any(isinstance(sample, Sample) for sample in training):
        batches = LazyBatches(training_set, create_epoch_batches(training, *schedule), variant)
    else:
        examples = build_sample_examples(training_set, training, variant)
        batches = create_epoch_batches(examples, *schedule)
    terms = (
        term for example in chain(held_out, chain.from_iterable(batches)) for term in example.terms
    )
    if load_frozen_base and any(isinstance(t, DistributionTerm) and t.uses_base for t in terms):
        scorer.frozen_base = load_frozen_base().backend
    return Trainer(scorer, batches, held_out, config, checkpoint_directory, tracker=tracker).train()
