"""Training concept embeddings to generate their texts, with the model frozen."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.conem.embeddings import ConceptTable
from conceptlab.config.conem import ConceptTraining, Recipe
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.tracking import Tracker
from conceptlab.training.trainer import Example, Trainer, create_epoch_batches


def _pool_discriminative(gold: int, weight: float, scores: Tensor) -> Tensor:
    return scores[gold] + weight * scores.log_softmax(0)[gold]


def build_examples(
    spans: Sequence[Sequence[Span]], gold: Sequence[int], recipe: Recipe
) -> list[Example]:
    """Return one data set's examples, from each text's span under every label."""
    counts = Counter(gold)
    # A step's loss is divided by its tokens, and the cross-entropy is to count once for each text.
    weight = recipe.discriminative_weight * fmean(row[0].length for row in spans)
    result = []
    for row, label in zip(spans, gold, strict=True):
        fraction = len(gold) / len(counts) / counts[label] if recipe.balanced else 1.0
        term = Term([row[label]], fraction)
        if weight:
            term = Term(row, fraction, partial(_pool_discriminative, label, weight))
        result.append(Example([term], row[label].length))
    return result


def train_concepts(
    scorer: Scorer,
    table: ConceptTable,
    training: Sequence[Example],
    validation: Sequence[Example],
    *,
    recipe: Recipe,
    config: ConceptTraining,
    seed: int,
    checkpoint_directory: Path | None = None,
    tracker: Tracker | None = None,
) -> list[dict[str, Any]]:
    """Return the loss curve."""
    rate = recipe.learning_rate or config.learning_rate
    return Trainer(
        scorer,
        create_epoch_batches(training, config.batch_size, config.epochs, seed),
        validation,
        config.model_copy(update={"learning_rate": rate}),
        checkpoint_directory,
        penalty=(lambda: recipe.similarity_weight * table.compute_similarity())
        if recipe.similarity_weight
        else None,
        tracker=tracker,
    ).train()
