"""Settings of the verdict, and of the evidence beside it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from conceptlab.components.reference import METRIC, Component, find_component
from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.data import Hub
from conceptlab.errors import suggest_choices

BUILT_IN_METRICS = (
    "concept_ranking",
    "cross_domain_perplexity",
    "in_domain_perplexity",
    "downstream_accuracy",
    "substitute_ranking",
    "sentence_similarity",
    "benchmark_accuracy",
)
"""The names that `verdict.metrics` takes without an entry in `catalog.metrics`."""
FILE_TEST_SET = "file"
"""The name of the test set of a metric with a `file`. Other metrics have one per domain."""
RATING_COLUMNS = ["a", "b", "score"]


class Metric(BaseConfig):
    """Further keys are the settings of the function."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """The function that scores rows: `file.py:name`, `package.module:name` or an entry point."""
    higher_is_better: bool
    """The direction of an improvement."""
    file: str | None = None
    """A table under `data_dir`. By default the rows are each trained domain's test sentences."""
    group_column: str | None = None
    """The column of `file` whose equal values mark dependent rows. By default only equal rows
    are dependent."""

    @property
    def component(self) -> Component:
        return find_component(METRIC, self.kind)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        """The function's signature decides which further keys are valid."""
        return value

    @model_validator(mode="after")
    def _check_group_column(self) -> Self:
        if self.group_column and not self.file:
            raise ValueError("`group_column` needs `file`. Test sentences are grouped by document.")
        return self


class Verdict(BaseConfig):
    """Fix these before you look at any result."""

    metrics: Annotated[list[Name], Field(min_length=1), Distinct] = [
        "concept_ranking",
        "cross_domain_perplexity",
        "downstream_accuracy",
    ]
    """What decides: any of `concept_ranking`, `cross_domain_perplexity`, `in_domain_perplexity`,
    `downstream_accuracy`, `substitute_ranking`, `sentence_similarity`, `benchmark_accuracy` and the
    keys of `catalog.metrics`."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The chance that a study claims an effect which does not exist, at most."""
    effect_sizes: dict[Name, PositiveFloat] = {}
    """The smallest change that matters, in percent for a perplexity and otherwise in points. The
    default is 1."""
    selection: Literal["concept_ranking", "perplexity"] = "concept_ranking"
    """The validation score by which a sweep chooses each variant's point. The baseline's is
    chosen for each metric."""

    def check_metric_names(self, catalog: Mapping[str, Metric]) -> list[str]:
        """Return an error for each unknown name, and each key of `catalog` that is built in."""
        known = [*BUILT_IN_METRICS, *catalog]
        return [
            f"verdict.{key}: {name!r} is unknown. {suggest_choices(name, known)}"
            for key in ("metrics", "effect_sizes")
            for name in getattr(self, key)
            if name not in known
        ] + [f"catalog.metrics: {n!r} is reserved." for n in catalog if n in BUILT_IN_METRICS]


class Gold(BaseConfig):
    path: str
    """A file under `data_dir`, with `start`, `end` and `substitutes`: a list, or a mapping from
    each word to the fraction of annotators who accepted it."""
    text_column: str = "text"
    """The column that `start` and `end` count in."""
    pos_column: str | None = "pos"
    """The column with `NOUN`, `VERB` or `ADJ`. With `null`, every target is a noun."""
    min_share: float = 0.1
    """The fraction from which a substitute counts. SWORDS calls 0.1 conceivable."""
    sources: Annotated[list[Name], Distinct] | None = None
    """Keys of `catalog.sources` to judge. The default is those of the listed variants. Sets from
    a file have no entry for these targets, and are left out."""


class HubRatings(BaseConfig):
    hub: Hub
    """Its `test` names the split to use."""
    columns: Annotated[list[str], Field(min_length=3, max_length=3)] = RATING_COLUMNS
    """The columns of the two sentences and of the rating."""


class Benchmarks(BaseConfig):
    tasks: Annotated[list[Name], Distinct] = []
    """Log-likelihood tasks or groups of lm-evaluation-harness. They need `conceptlab[harness]`."""
    include_path: str | None = None
    """A directory under `data_dir` with your own task definitions."""
    limit: PositiveInt | None = None
    """Documents of each task, at most."""
    num_fewshot: NonNegativeInt | None = None
    """In place of each task's own number of examples."""


class Evidence(BaseConfig):
    gold: Gold | None = None
    word_similarity: dict[Name, str] = {}
    """Files under `data_dir`, by name, with two words in `a` and `b` and people's rating in
    `score`."""
    sentence_similarity: dict[Name, str | HubRatings] = {}
    """The same, with two sentences. An entry may name a hub data set instead."""
    substitute_ranking: dict[Name, str] = {}
    """Files under `data_dir`, by name, in the form of `gold`, with rejected candidates included."""
    max_rows: PositiveInt | None = None
    """Rows sampled from each entry of `sentence_similarity` and `substitute_ranking`, at most."""
    benchmarks: Benchmarks = Benchmarks()

    @property
    def hub_ratings(self) -> dict[str, HubRatings]:
        entries = sorted(self.sentence_similarity.items())
        return {name: entry for name, entry in entries if isinstance(entry, HubRatings)}
