"""Training one variant on one domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conceptlab.config.training import PostTraining, Variant
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.ncp.objectives import build_examples
from conceptlab.scoring.scorer import Scorer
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
) -> list[dict[str, Any]]:
    """Return the loss curve. The order of sentences depends on the seed alone."""
    encoded = build_examples(encoder, training, variant)
    batches = create_epoch_batches(encoded, config.batch_size, config.epochs, seed)
    return Trainer(
        scorer,
        batches,
        build_examples(encoder, validation, variant),
        config,
        checkpoint_directory,
        tracker=tracker,
    ).train()
