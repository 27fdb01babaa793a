"""Settings of the verdict, and of the evidence beside it."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.data import Hub

Metric = Literal[
    "concept_ranking",
    "cross_domain_perplexity",
    "in_domain_perplexity",
    "downstream_accuracy",
    "substitute_ranking",
    "sentence_similarity",
    "benchmark_accuracy",
]
RATING_COLUMNS = ["a", "b", "score"]


class Verdict(BaseConfig):
    """Fix these before you look at any result."""

    metrics: Annotated[list[Metric], Field(min_length=1), Distinct] = [
        "concept_ranking",
        "cross_domain_perplexity",
        "downstream_accuracy",
    ]
    """What decides: any of `concept_ranking`, `cross_domain_perplexity`, `in_domain_perplexity`,
    `downstream_accuracy`, `substitute_ranking`, `sentence_similarity` and `benchmark_accuracy`."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The chance that a study claims an effect which does not exist, at most."""
    effect_sizes: dict[Metric, PositiveFloat] = {}
    """The smallest change that matters, in percent for a perplexity and otherwise in points. The
    default is 1."""
    selection: Literal["concept_ranking", "perplexity"] = "concept_ranking"
    """The validation score by which a sweep chooses each variant's point. The baseline's is
    chosen for each metric."""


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
