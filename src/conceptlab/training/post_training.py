"""Training one variant on one domain."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from conceptlab.components.terms import DistributionTerm
from conceptlab.config.training import PostTraining, Variant
from conceptlab.modeling.encoded_text import TrainingSet
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import apply_objective
from conceptlab.training.tracking import Tracker
from conceptlab.training.trainer import Trainer, create_epoch_batches


def post_train(
    scorer: Scorer,
    encoder: Encoder,
    training: Sequence[Sentence],
    validation: Sequence[Sentence],
    *,
    variant: Variant,
    config: PostTraining,
    seed: int,
    checkpoint_directory: Path | None = None,
    tracker: Tracker | None = None,
    load_frozen_base: Callable[[], Scorer] | None = None,
) -> list[dict[str, Any]]:
    """Return the loss curve. The order of sentences depends on the seed alone.

    With full weights, `load_frozen_base` is called if a term uses the base's distribution.
    """
    training_set = TrainingSet(encoder, training, seed)
    examples = apply_objective(training_set.texts, variant)
    held_out = apply_objective(training_set.encode_sentences(validation), variant)
    terms = (term for example in (*examples, *held_out) for term in example.terms)
    if load_frozen_base and any(isinstance(t, DistributionTerm) and t.uses_base for t in terms):
        scorer.frozen_base = load_frozen_base().backend
    batches = create_epoch_batches(examples, config.batch_size, config.epochs, seed)
    return Trainer(scorer, batches, held_out, config, checkpoint_directory, tracker=tracker).train()
