"""What the tables and the report need to know about a study."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from conceptlab.components.reference import SOURCE, find_component
from conceptlab.config.base import BaseConfig
from conceptlab.config.descriptions import describe_component
from conceptlab.config.plan import PlannedMetric, StudyPlan
from conceptlab.config.study import Study
from conceptlab.config.sweep import expand_sweep
from conceptlab.config.training import Variant
from conceptlab.config.usage import list_catalog_names

PAPER_MODEL = "Meta-Llama-3-8B"
ASSUMED_GOLD_ROWS = 500
# They name the function, are shown elsewhere, or locate something without changing a result.
_UNDESCRIBED_KEYS = {
    "variants": {"objective", "source"},
    "sources": {"kind", "path", "base_url", "api_key_variable"},
    "metrics": {"kind", "higher_is_better", "file", "group_column"},
}


class TableContext(BaseConfig):
    """What every table of a study states."""

    model: str
    quantization: str
    note: str = ""

    def __str__(self) -> str:
        return f"Base model: {self.model}. Quantization: {self.quantization}. {self.note}".strip()


class JobOutcome(BaseConfig):
    """Why the report has no result from the jobs that have `labels`."""

    kind: str
    """The report's input that they write."""
    labels: dict[str, str]
    state: Literal["failed", "not applicable"] = "failed"
    reason: str

    @staticmethod
    def build_labels(
        rule: str, wildcards: Mapping[str, str], settings: Mapping[str, Any]
    ) -> dict[str, str]:
        """Return a job's labels, named as the columns of its results."""
        labels = {**wildcards, **settings.get("identity", {}), "tuned": rule == "fine_tune"}
        return {name: str(value) for name, value in labels.items()}


def list_blocked_tasks(study: Study, runnable_tasks: Sequence[str]) -> list[JobOutcome]:
    reason = "The task's data is missing or could not be read."
    blocked = (task for task in study.tasks if task not in runnable_tasks)
    return [JobOutcome(kind="answers", labels={"task": task}, reason=reason) for task in blocked]


class ReportConfig(BaseConfig):
    study: str
    contexts: dict[str, TableContext]
    """By part."""
    # Lists of pairs, since the order of a mapping is not part of a key.
    variants: list[tuple[str, Variant]]
    datasets: list[tuple[str, dict[str, Any]]]
    points: list[tuple[str, dict[str, Any]]]
    plan: StudyPlan
    settings: dict[str, Any] = {}
    point_settings: dict[str, dict[str, Any]] = {}
    """The same for each point of a sweep."""
    failures: list[JobOutcome] = []

    @model_validator(mode="after")
    def _complete_archived_datasets(self) -> Self:
        """An earlier archive has these fields only in `settings`."""
        for name, entry in self.datasets:
            if "is_held_out" not in entry:
                entry["is_held_out"] = name in self.settings["conem"]["held_out"]
                entry["labels"] = self.settings["catalog"]["datasets"][name]["labels"]
        return self

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_2_plan(cls, value: Any) -> Any:
        """Such a plan has `source_kinds` in place of descriptions, and only built-in components."""
        plan = value.get("plan") if isinstance(value, dict) else None
        if not (isinstance(plan, dict) and "source_kinds" in plan):
            return value
        variants = {name: Variant.model_validate(fields) for name, fields in value["variants"]}
        descriptions = {
            "variant_descriptions": {
                name: describe_component(each.component, each.settings)
                for name, each in variants.items()
            },
            "source_descriptions": {
                name: describe_component(
                    find_component(SOURCE, kind),
                    {"relation": relation} if relation == "hypernyms" else {},
                )
                for name, (kind, relation) in plan["source_kinds"].items()
            },
        }
        return value | {"plan": plan | descriptions}

    @classmethod
    def from_study(
        cls, study: Study, parts: Sequence[str], with_settings: bool = False, **fields: Any
    ) -> Self:
        points = expand_sweep(study)
        studies = [point.study for point in points.values()] or [study]
        ncp = TableContext(
            model=_join_alternatives(each.model.name for each in studies),
            quantization=_join_alternatives(each.quantization for each in studies),
            note=study.note,
        )
        training_sentences = _join_alternatives(each.sentences.train for each in studies)
        conem = TableContext(model=study.conem.model.name, quantization="none", note=study.note)
        return cls(
            study=study.study,
            contexts={part: ncp if part == "ncp" else conem for part in parts},
            variants=[(name, study.resolve_variant(name)) for name in study.variants],
            datasets=[(name, _describe_dataset(study, name)) for name in study.conem.all_datasets],
            points=[(name, point.values) for name, point in points.items()],
            plan=_build_plan(study, parts, training_sentences),
            settings=describe_settings(study) if with_settings else {},
            point_settings={
                n: describe_settings(p.study) for n, p in points.items() if with_settings
            },
            **fields,
        )


def _join_alternatives(values: Iterable[object]) -> str:
    return " or ".join(map(str, dict.fromkeys(values)))


def _describe_dataset(study: Study, name: str) -> dict[str, Any]:
    entry = study.catalog.datasets[name].model_dump(include={"stand_in", "paper_f1", "labels"})
    return entry | {"is_held_out": name in study.conem.held_out}


def _describe_entry(study: Study, section: str, name: str) -> str:
    entry, prefix = getattr(study.catalog, section)[name], f"catalog.{section}.{name}."
    if isinstance(entry, Variant) and entry.external_kind:
        return entry.describe()
    excluded = _UNDESCRIBED_KEYS[section]
    settings = entry.model_dump(mode="json", exclude=excluded, exclude_defaults=True)
    swept_names = [
        k.removeprefix(prefix).split(".")[0] for k in study.sweep if k.startswith(prefix)
    ]
    return describe_component(entry.component, redact_credentials(settings), swept_names)


def _build_plan(study: Study, parts: Sequence[str], training_sentences: str) -> StudyPlan:
    evidence, catalog = study.evidence, study.catalog
    sources = [*study.scored_sources, *study.ranked_sources, *study.judged_sources]
    return StudyPlan(
        parts=list(parts),
        domains=study.all_domains,
        trained_domains=study.trained,
        tuned_domains=study.tuned_domains,
        tasks=study.tasks,
        seeds=study.seeds,
        baselines=study.conem.baselines,
        **study.verdict.model_dump(),
        ranked_sources=study.ranked_sources,
        variant_descriptions={n: _describe_entry(study, "variants", n) for n in study.variants},
        source_descriptions={n: _describe_entry(study, "sources", n) for n in sources},
        recipes={name: catalog.recipes[name].model_dump() for name in study.conem.recipes},
        test_sets={
            "substitute_ranking": sorted(evidence.substitute_ranking),
            "sentence_similarity": sorted(evidence.sentence_similarity),
            "benchmark_accuracy": evidence.benchmarks.tasks,
        },
        test_rows={
            **dict.fromkeys(
                ("concept_ranking", "cross_domain_perplexity", "in_domain_perplexity"),
                study.sentences.test,
            ),
            **dict.fromkeys(
                ("substitute_ranking", "sentence_similarity"),
                evidence.max_rows or ASSUMED_GOLD_ROWS,
            ),
            **{
                name: ASSUMED_GOLD_ROWS if metric.file else study.sentences.test
                for name, metric in study.catalog_metrics.items()
            },
            "downstream_accuracy": study.task_rows.test,
            "benchmark_accuracy": evidence.benchmarks.limit or ASSUMED_GOLD_ROWS,
        },
        has_swapped_distractors=True,
        has_published=study.model.name.rstrip("/").endswith(PAPER_MODEL),
        training_sentences=training_sentences,
        catalog_metrics={
            name: PlannedMetric(
                description=_describe_entry(study, "metrics", name),
                higher_is_better=metric.higher_is_better,
                has_file=bool(metric.file),
            )
            for name, metric in study.catalog_metrics.items()
        },
    )


def describe_settings(study: Study) -> dict[str, Any]:
    """Return the settings that can change a result, with the catalog entries that are used."""
    config = study.model_dump(
        mode="json", exclude={"compute", "tracking", "data_dir", "results_dir"}
    )
    config["catalog"] = {
        kind: {name: entry for name, entry in config["catalog"][kind].items() if name in names}
        for kind, names in list_catalog_names(study).items()
    }
    return redact_credentials(config)


def redact_credentials(value: Any) -> Any:
    """Return `value` without the user, password and query of any URL in it."""
    if isinstance(value, dict):
        return {key: redact_credentials(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(redact_credentials, value)]
    if isinstance(value, str):
        return re.sub(r"(\w+://)(?:[^/\s]*@)?([^\s?]*)\S*", r"\1\2", value)
    return value
