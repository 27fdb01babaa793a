"""Train one variant on one domain."""

import math
from typing import Any, Self

from conceptlab.components.reference import Component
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

    def list_components(self) -> list[Component]:
        return [self.variant.component]

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        return super().get_key_settings(has_files) | {"variant": self.variant.get_key_settings()}

    def estimate_tokens(self, data: DataStatistics) -> float:
        added = data.estimate_member_tokens() if self.variant.source else 0
        if self.variant.objective == "augment":  # on average, a copy shares half of its sentence
            copy_count = data.targets_per_sentence * data.substitutes_per_target
            added = copy_count * data.sentence_tokens / 2
        sentences = self.training.epochs * data.training_sentences
        validations = math.ceil(sentences / self.training.batch_size / self.training.validate_every)
        passes = 2 * sentences + validations * data.validation_sentences
        return passes * (data.sentence_tokens + added)


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.data.hub import resolve_model_directory
    from conceptlab.data.whole_texts import list_contents
    from conceptlab.execution.session import ModelSession, get_pinned_model
    from conceptlab.modeling.corpus_samples import build_samples, read_texts
    from conceptlab.modeling.loading import load_model
    from conceptlab.scoring.scorer import Scorer
    from conceptlab.training.post_training import post_train

    def load_frozen_base() -> Scorer:
        """Each rank gets a whole copy, so its passes need no collective."""
        directory = resolve_model_directory(get_pinned_model(job))
        return Scorer(load_model(directory, config.quantization, job.request.dtype).float())

    training, seed = config.training, config.identity.seed
    sentences = pd.read_parquet(job.get_input("sentences"))
    sets = [*map(pd.read_parquet, job.inputs["sets"])]
    session = ModelSession(job, config.quantization, full_weights=training.full_weights)
    session.encoder.special_tokens.reject_rendered_texts(
        list_contents(sentences), f"The corpus {config.identity.train_domain}"
    )
    adapter = (
        None if training.full_weights else session.base.layout.create_adapter(training.lora, seed)
    )
    curve = post_train(
        session.create_scorer(trainable=adapter),
        session.encoder,
        build_samples(read_texts(sentences[sentences.split == "train"], sets)),
        build_samples(read_texts(sentences[sentences.split == "validation"], sets)),
        variant=config.variant,
        config=training,
        seed=seed,
        checkpoint_directory=job.checkpoint_directory,
        tracker=session.create_tracker(),
        load_frozen_base=load_frozen_base if training.full_weights else None,
    )
    job.notes["variant_description"] = config.variant.describe()
    session.save(adapter)
    job.write_rows("curve", pd.DataFrame(curve), config.identity)
