"""Train CONEM's concept embeddings with one recipe."""

import math
from statistics import fmean
from typing import Self

from conceptlab.config.conem import Concept, ConceptTraining, DatasetPrompts, Recipe, parse_concepts
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext


class Config(StageConfig):
    runs_model = True

    identity: dict[str, str]
    datasets: list[DatasetPrompts]
    inventory: dict[str, Concept]
    recipe: Recipe
    training: ConceptTraining
    training_rows: int
    seed: int
    max_tokens: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, run, recipe = context.study, context.wildcards["run"], context.wildcards["recipe"]
        datasets = [*map(study.get_dataset_prompts, context.grid.list_run_datasets(run))]
        concepts = parse_concepts("".join(d.concepts + "".join(d.label_concepts) for d in datasets))
        return cls(
            identity={"run": run, "recipe": recipe},
            datasets=datasets,
            inventory={concept: study.catalog.concepts[concept] for concept in sorted(concepts)},
            recipe=study.catalog.recipes[recipe],
            training=study.conem.training,
            training_rows=study.conem.rows.train,
            seed=study.seeds[0],
            max_tokens=study.conem.rows.max_tokens,
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        rows = self.training.epochs * min(data.training_rows, self.training_rows)
        validations = math.ceil(
            rows * len(self.datasets) / self.training.batch_size / self.training.validate_every
        )
        label_counts = [len(dataset.labels) for dataset in self.datasets]
        copies = sum(label_counts) if self.recipe.discriminative_weight else len(label_counts)
        passes = (
            copies * (2 * rows + validations * data.validation_rows)
            + sum(label_counts) * data.validation_rows
        )
        return passes * data.estimate_row_tokens(self.max_tokens)


def run(job: Job, config: Config) -> None:
    import pandas as pd

    from conceptlab.conem.classification import (
        build_concept_spans,
        build_predictions,
        get_truncated_texts,
        score_with_concepts,
    )
    from conceptlab.conem.embeddings import LabelPrompts, find_nearest_tokens, initialize_table
    from conceptlab.conem.training import build_examples, train_concepts
    from conceptlab.execution.session import ModelSession
    from conceptlab.statistics.classification import compute_macro_f1
    from conceptlab.training.trainer import Example

    prompts = [LabelPrompts.from_entry(entry.model_dump()) for entry in config.datasets]
    datasets = list(zip(prompts, map(pd.read_parquet, job.inputs["rows"]), strict=True))
    session, recipe = ModelSession(job), config.recipe
    model, encoder = session.base.model, session.encoder
    slots = (slot for each in prompts for label in each.slots for slot in label)
    table = initialize_table(model, encoder, slots, config.inventory, recipe, config.seed)
    scorer = session.create_scorer(extra_inputs=table)

    def build_split_examples(split: str, limit: int | None = None) -> list[Example]:
        examples = []
        for prompt, rows in datasets:
            selected = rows[rows.split == split].iloc[:limit]
            texts = get_truncated_texts(encoder, selected, config.max_tokens)
            spans = build_concept_spans(encoder, table, prompt, texts)
            examples += build_examples(spans, [*map(prompt.labels.index, selected.label)], recipe)
        return examples

    def compute_validation_f1(prompt: LabelPrompts, rows: pd.DataFrame) -> float:
        rows = rows[rows.split == "validation"]
        texts = get_truncated_texts(encoder, rows, config.max_tokens)
        scores = score_with_concepts(scorer, encoder, table, prompt, texts)
        return compute_macro_f1(
            rows.label, build_predictions(rows, prompt.labels, scores).prediction
        )

    curve = train_concepts(
        scorer,
        table,
        build_split_examples("train", config.training_rows),
        build_split_examples("validation"),
        recipe=recipe,
        config=config.training,
        seed=config.seed,
        checkpoint_directory=job.checkpoint_directory,
        tracker=session.create_tracker(),
    )
    table.save(job.get_output("embeddings"))
    job.write_rows("curve", pd.DataFrame(curve), config.identity)
    summary = {
        "composition": recipe.composition,
        "validation_macro_f1": fmean(compute_validation_f1(*dataset) for dataset in datasets),
        "nearest_words": find_nearest_tokens(table, model, encoder),
    }
    write_json(job.get_output("summary"), config.identity | summary)
