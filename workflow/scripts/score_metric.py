"""Score a model with one metric's function: a built-in one, or an entry of `catalog.metrics`."""

from pathlib import Path
from typing import Any, Self

from conceptlab.components.reference import METRIC, Component, find_component
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, ScoringConfig, StageContext

ASSUMED_TOKENS = 40_000  # about those of SWORDS dev, or of STS-B dev
RULE_METRICS = {
    "score_concept_ranking": "concept_ranking",
    "score_substitutes": "substitute_ranking",
    "score_sentence_pairs": "sentence_similarity",
}
"""The built-in metrics, whose rows come from other stages."""


class Config(ScoringConfig):
    built_in_name: str = ""
    """The rule implies it, so it is not among the key's settings."""
    reference: str = ""
    settings: dict[str, Any] = {}
    group_column: str | None = None
    scores_test_sentences: bool = False
    """For the cost estimate."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        fields = dict(ScoringConfig.from_context(context))
        if name := RULE_METRICS.get(context.rule):
            return cls(
                **fields, built_in_name=name, scores_test_sentences=name == "concept_ranking"
            )
        metric = context.study.catalog.metrics[context.wildcards["metric"]]
        return cls(
            **fields,
            reference=metric.kind,
            settings=metric.component.drop_default_settings(metric.settings),
            group_column=metric.group_column,
            scores_test_sentences=not metric.file,
        )

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        study, name = context.study, context.wildcards.get("metric")
        file = name and study.catalog.metrics[name].file
        return {"rows": [study.resolve_data_path(file)]} if file else {}

    def list_components(self) -> list[Component]:
        return [find_component(METRIC, self.built_in_name or self.reference)]

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"built_in_name", "scores_test_sentences"})

    def estimate_tokens(self, data: DataStatistics) -> float:
        if self.scores_test_sentences:
            return data.test_sentences * data.sentence_tokens
        return ASSUMED_TOKENS


def _read_rows(job: Job, config: Config) -> tuple[Any, Any]:
    """Return the function's rows, and the columns that identify them in the output."""
    import pandas as pd

    from conceptlab.data.metric_rows import read_metric_rows
    from conceptlab.data.whole_texts import add_contexts

    if job.files:
        rows, groups = read_metric_rows(job.files["rows"][0], config.group_column)
    elif config.reference:
        rows = add_contexts(pd.read_parquet(job.get_input("sentences")).query("split == 'test'"))
        groups = [*(rows.domain + "/" + rows.document)]
    elif config.built_in_name == "concept_ranking":
        rows = pd.concat(map(pd.read_parquet, job.inputs["distractors"])).query("split == 'test'")
        return rows, rows
    else:
        rows = pd.read_parquet(job.get_input("rows"))
        return rows, rows
    names = {name: job.wildcards[name] for name in ("metric", "test_set")}
    # Groups are strings, so that the files of all metrics have one schema.
    return rows, pd.DataFrame({**names, "row": range(len(rows)), "group": [*map(str, groups)]})


def run(job: Job, config: Config) -> None:
    from conceptlab.evaluation.metric_values import average_by_target, compute_values
    from conceptlab.evaluation.model_under_test import ModelUnderTest
    from conceptlab.execution.session import ModelSession

    rows, keys = _read_rows(job, config)
    session = ModelSession(job, config.quantization)
    model = ModelUnderTest(session.create_scorer(), session.encoder)
    values = compute_values(config.list_components()[0], config.settings, model, rows)
    match config.built_in_name:
        case "concept_ranking":
            scores = average_by_target(keys, values)
        case "substitute_ranking":
            scores = keys[["gold", "row", "group"]].assign(gap=values)
        case "sentence_similarity":
            scores = keys[["gold", "row", "score"]].assign(cosine=values)
        case _:
            scores = keys.assign(value=values)
    (output,) = job.request.outputs
    job.write_rows(output, scores, config.identity)
