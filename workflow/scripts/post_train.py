"""Train one variant on one domain."""

import math
from typing import Self

from conceptlab.config.training import PostTraining, Variant
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, RunId, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    quantization: str
    variant: Variant
    training: PostTraining
    identity: RunId

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, run = context.study, context.grid.get_run(context.wildcards)
        return cls(
            quantization=study.quantization,
            variant=study.resolve_variant(run.variant),
            training=study.post_training,
            identity=run,
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        # On average, an augmented copy shares half of its sentence.
        copy_count = data.targets_per_sentence * data.substitutes_per_target
        added = {
            "augment": copy_count * data.sentence_tokens / 2,
            "concept_loss": data.estimate_member_tokens(),
        }
        sentences = self.training.epochs * data.training_sentences
        validations = math.ceil(sentences / self.training.batch_size / self.training.validate_every)
        passes = 2 * sentences + validations * data.validation_sentences
        return passes * (data.sentence_tokens + added.get(self.variant.objective, 0))


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.execution.session import ModelSession
    from conceptlab.modeling.sentences import attach_sets
    from conceptlab.ncp.post_training import post_train

    training, seed = config.training, config.identity.seed
    sentences = pd.read_parquet(job.get_input("sentences"))
    sets = [*map(pd.read_parquet, job.inputs["sets"])]
    session = ModelSession(job, config.quantization, full_weights=training.full_weights)
    adapter = (
        None if training.full_weights else session.base.layout.create_adapter(training.lora, seed)
    )
    curve = post_train(
        session.create_scorer(trainable=adapter),
        session.encoder,
        attach_sets(sentences[sentences.split == "train"], sets),
        attach_sets(sentences[sentences.split == "validation"], sets),
        variant=config.variant,
        config=training,
        seed=seed,
        checkpoint_directory=job.checkpoint_directory,
        tracker=session.create_tracker(),
    )
    session.save(adapter)
    job.write_rows("curve", pd.DataFrame(curve), config.identity)
