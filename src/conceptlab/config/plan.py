"""What a study plans to measure, frozen so that its report needs neither its config nor a
component's file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from conceptlab.config.base import BaseConfig
from conceptlab.config.evidence import Verdict


class PlannedMetric(BaseConfig):
    """An entry of `catalog.metrics`."""

    description: str
    higher_is_better: bool
    has_file: bool


@dataclass(frozen=True)
class StudyPlan:
    """A field's default is its value in an archive that lacks it."""

    domains: Sequence[str]
    tuned_domains: Sequence[str]
    tasks: Sequence[str]
    seeds: Sequence[int]
    parts: Sequence[str] = ("ncp",)
    baselines: Sequence[str] = ()
    trained_domains: Sequence[str] = ()
    metrics: Sequence[str] = tuple(Verdict().metrics)
    catalog_metrics: Mapping[str, PlannedMetric] = field(default_factory=dict)
    alpha: float = Verdict().alpha
    effect_sizes: Mapping[str, float] = field(default_factory=dict)
    selection: str = Verdict().selection
    ranked_sources: Sequence[str] = ()
    variant_descriptions: Mapping[str, str] = field(default_factory=dict)
    source_descriptions: Mapping[str, str] = field(default_factory=dict)
    recipes: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    test_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the gold files or benchmarks, by metric."""
    test_rows: Mapping[str, int] = field(default_factory=dict)
    """The planned size of one test set, by metric."""
    training_sentences: str = ""
    has_swapped_distractors: bool = False
    """False in an archive whose concept ranking has random words as distractors."""
    has_published: bool = False
    """The base model is the NCP paper's, so its figures stand beside ours."""
