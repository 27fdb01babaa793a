"""What a stage's script declares, and the ids that name a study's runs."""

import importlib.util
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean, quantiles
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from conceptlab.components.reference import Component
from conceptlab.config.base import BaseConfig

if TYPE_CHECKING:
    from conceptlab.config.study import Study
    from conceptlab.pipeline.grid import Grid
    from conceptlab.pipeline.paths import StudyPaths


CHARACTERS_PER_TOKEN = 4.3
MODEL_INPUT = "model"


class RunId(BaseConfig):
    """A trained model, or the base. Its fields are the columns that name it in results."""

    train_domain: str
    variant: str
    seed: int


class TaskRunId(RunId):
    task: str


class StageContext(NamedTuple):
    study: Study
    grid: Grid
    rule: str
    wildcards: Mapping[str, str]
    paths: StudyPaths
    read_early_result: Callable[[str], dict[str, Any]]
    """Returns a JSON artifact that is computed before the rest of the run is planned."""


class DataStatistics(NamedTuple):
    """Sizes of a job's input data, for cost estimates. The defaults apply until it is prepared."""

    training_sentences: int
    validation_sentences: int
    test_sentences: int
    validation_rows: int
    test_rows: int
    training_rows: int = 10_000
    sentence_tokens: float = 25
    targets_per_sentence: float = 4
    substitutes_per_target: float = 3
    column_tokens: Sequence[Sequence[float]] = ((100,),)
    """For each input column, quantiles of its length."""

    def count_targets(self) -> float:
        sentences = self.training_sentences + self.validation_sentences + self.test_sentences
        return sentences * self.targets_per_sentence

    def estimate_row_tokens(self, max_column_tokens: int) -> float:
        return sum(
            fmean(min(n, max_column_tokens) for n in column) for column in self.column_tokens
        )

    def estimate_member_tokens(self) -> float:
        """Return the nodes that substitutes add to a sentence. A one-token word adds none."""
        return 0.5 * self.targets_per_sentence * self.substitutes_per_target


def measure_sentences(sentences: Iterable[str]) -> dict[str, float]:
    """Return the fields of `DataStatistics` that a corpus determines."""
    return {"sentence_tokens": fmean(map(len, sentences)) / CHARACTERS_PER_TOKEN}


def measure_rows(rows: Iterable[Sequence[str]], splits: Iterable[str]) -> dict[str, Any]:
    """Return the fields of `DataStatistics` that a task's rows determine."""
    counts = Counter(splits)
    columns = ([len(text) / CHARACTERS_PER_TOKEN for text in c] for c in zip(*rows, strict=True))
    return {
        "column_tokens": [[round(q, 1) for q in quantiles(lengths, n=10)] for lengths in columns],
        "training_rows": counts["train"],
        "validation_rows": counts["validation"],
        "test_rows": counts["test"],
    }


class StageConfig(BaseConfig):
    """The settings that change a stage's result, and no others: they are part of its key.

    A script defines a subclass named `Config`, and `run(job, config)`. It imports heavy libraries
    inside `run`, since planning imports the script.
    """

    runs_model: ClassVar[bool] = False
    """The job runs its `model` input, on a GPU if there is one. Its dtype is part of the key."""
    is_summary: ClassVar[bool] = False
    """A table or report. It is cheap, so new code remakes it even after `conceptlab accept`."""
    result_version: ClassVar[int] = 1
    """Raise it when earlier results are wrong or have another meaning. `conceptlab accept` then
    keeps neither them nor anything that was computed from them."""

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls()

    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        """Return the user's files. Their contents are part of the key, and their paths are not."""
        return {}

    def list_modules(self) -> list[str]:
        """Return the modules that `run` imports by name."""
        return []

    def list_components(self) -> list[Component]:
        """Return the objectives, sources and metrics that `run` calls. Their code is in the key."""
        return []

    def needs_network(self) -> bool:
        return False

    def needs_vllm(self) -> bool:
        return False

    def needs_own_process(self) -> bool:
        """A worker is offline, and its environment is the workflow's."""
        return self.needs_network()

    def get_key_settings(self, has_files: bool) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def estimate_tokens(self, data: DataStatistics) -> float:
        """Return the expected tree nodes. A trained node counts twice, for its backward pass."""
        return 0


class ScoringConfig(StageConfig):
    """The config of a stage that scores the base or one post-trained model."""

    runs_model = True

    quantization: str
    identity: RunId

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        run = context.grid.get_run(context.wildcards)
        return cls(quantization=context.study.quantization, identity=run)


@cache
def load_script(path: str) -> ModuleType:
    """Import a stage's script, which defines `Config` and `run`."""
    spec = importlib.util.spec_from_file_location(f"conceptlab_stage_{Path(path).stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
