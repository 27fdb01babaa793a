"""Settings of CONEM (Peck and Chen) and of its probes."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.data import LabelledData
from conceptlab.config.training import Model, Optimization

PAPER_RECIPE = "paper"
_CONCEPT = re.compile(r"<\w+:\w+>")


def parse_concepts(text: str) -> list[str]:
    return _CONCEPT.findall(text)


def get_concept_type(concept: str) -> str:
    return concept[1:].partition(":")[0]


def _check_concepts(text: str) -> str:
    if _CONCEPT.sub("", text).strip():
        raise ValueError(f"{text!r} must be concepts in the form <TYPE:CONCEPT>.")
    return text


Concepts = Annotated[str, AfterValidator(_check_concepts)]
Choices = Field(min_length=1)


class Concept(BaseConfig):
    word: str | None = None
    """What `initialization: word` starts from. The default is the concept's name."""
    phrase: str | None = None
    """What `initialization: phrase` starts from. In slot order, phrases should make a sentence."""


class Dataset(LabelledData):
    concepts: Concepts = ""
    """What is known of every text, such as `<DOCTYPE:REVIEW> <DOMAIN:FILM>`."""
    label_concepts: list[Concepts]
    """One or more concepts for each of `labels`, in the same order."""
    kind: str = "text"
    """What the texts are, for Gen-Z's descriptions: `movie review`."""
    stand_in: bool = False
    """Marks data that is not the paper's."""
    paper_f1: dict[Literal["natural_language", "separate", "combined"], float] = {}
    """The paper's Table 4, shown beside our figures."""

    @model_validator(mode="after")
    def _check_label_concepts(self) -> Self:
        distinct = {frozenset(parse_concepts(text)) for text in self.label_concepts} - {frozenset()}
        if not len(distinct) == len(self.label_concepts) == len(self.labels):
            raise ValueError("`label_concepts` needs a different entry for each of `labels`.")
        return self


class DatasetPrompts(BaseConfig):
    """The part of a data set's entry that determines its prompts."""

    name: str
    labels: list[str]
    concepts: str
    label_concepts: list[str]
    slots: list[str]


class Recipe(BaseConfig):
    """The defaults are the paper's."""

    initialization: Literal["random", "word", "phrase"] = "random"
    """What the embeddings start from."""
    tokens_per_concept: PositiveInt | None = None
    """The default is one, or a phrase's own length."""
    composition: Literal["concatenation", "centroid", "dedicated"] = "concatenation"
    """How several concepts of one type fill its slot."""
    discriminative_weight: NonNegativeFloat = 0.0
    """The weight of a cross-entropy over the labels' scores."""
    similarity_weight: float = 0.0
    """The weight of the mean cosine between concepts of one type. Above 0, it pushes them apart."""
    balanced: bool = False
    """Weigh each text by the inverse frequency of its label."""
    learning_rate: PositiveFloat | None = None
    """In place of `conem.training.learning_rate`."""


class ConceptTraining(Optimization):
    """The paper gives no settings."""

    learning_rate: PositiveFloat = 0.01
    """The peak learning rate."""
    batch_size: PositiveInt = 8
    """Texts in one optimizer step."""
    validate_every: PositiveInt = 100
    """Steps between validations. Checkpoints are saved at validations."""
    epochs: PositiveInt = 1
    """Passes over the training rows."""


class DatasetRows(BaseConfig):
    train: PositiveInt = 10_000
    """Training rows of a data set, at most."""
    validation: PositiveInt = 500
    """Validation rows, at most. They choose the recipe."""
    test: PositiveInt = 2000
    """Test rows, at most. All methods get the same."""
    max_tokens: PositiveInt = 200
    """Each text is cut to this many tokens."""


class Conem(BaseConfig):
    model: Model = Model(name="openai-community/gpt2")
    slots: Annotated[list[str], Distinct] = ["DOCTYPE", "DOMAIN", "ORIGIN", "SENTIMENT"]
    """The types of concept, in their order in a prompt."""
    datasets: Annotated[list[Name], Distinct] = []
    """Keys of `catalog.datasets`. Each gets a Separate run, and all share the Combined run."""
    held_out: Annotated[list[Name], Distinct] = []
    """Keys of `catalog.datasets` that only test the Combined run."""
    recipes: Annotated[list[Name], Distinct] = [PAPER_RECIPE]
    """Keys of `catalog.recipes`, `paper` among them. Validation rows choose the best."""
    baselines: Annotated[list[Literal["label_names", "gen_z", "tfidf"]], Distinct] = [
        "label_names",
        "gen_z",
        "tfidf",
    ]
    """Which baselines to score."""
    descriptions: list[str] = []
    """Gen-Z's descriptions, with `{label}` and `{kind}`."""
    rows: DatasetRows = DatasetRows()
    training: ConceptTraining = ConceptTraining()

    @property
    def all_datasets(self) -> list[str]:
        return [*self.datasets, *self.held_out]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if PAPER_RECIPE not in self.recipes:
            raise ValueError(f"`recipes` must hold {PAPER_RECIPE!r}.")
        if both := set(self.datasets) & set(self.held_out):
            raise ValueError(f"{min(both)!r} is in both `datasets` and `held_out`.")
        named = ["{label}" in description for description in self.descriptions]
        if self.datasets and "gen_z" in self.baselines and not (named and all(named)):
            raise ValueError("Gen-Z needs `descriptions`, each with `{label}`.")
        return self


class Probes(BaseConfig):
    """The defaults are the paper's Table 3."""

    recipe: Name = PAPER_RECIPE
    """The recipe whose Combined embeddings are probed."""
    inputs_per_concept: int = Field(default=64, ge=2)
    """Half of each concept's inputs train the probes, and half test them."""
    noise_tokens: Annotated[list[PositiveInt], Choices, Distinct] = [7, 15, 31]
    """Random tokens after the concept."""
    epochs: Annotated[list[PositiveInt], Choices, Distinct] = [10, 20, 40]
    """Passes over the training inputs."""
    batch_sizes: Annotated[list[PositiveInt], Choices, Distinct] = [4, 8, 16]
    """Inputs in one step."""
    learning_rates: Annotated[list[PositiveFloat], Choices, Distinct] = [0.001, 0.01, 0.1]
    """SGD's learning rates."""
    momentums: Annotated[list[NonNegativeFloat], Choices, Distinct] = [0.5, 0.9]
    """SGD's momentums."""
    position: Literal["last", "mean"] = "last"
    """Read the last noise token's state, or the mean over the noise tokens."""
    hidden_units: PositiveInt | None = None
    """Give each probe a hidden ReLU layer of this size. The default is a linear probe."""
