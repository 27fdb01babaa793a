"""The whole configuration of a study, checked before any job starts."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from conceptlab.components.loading import load_function, validate_settings
from conceptlab.components.reference import Component
from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.concepts import AnySource, ControlSource, Sets, Source
from conceptlab.config.conem import (
    Concept,
    Concepts,
    Conem,
    Dataset,
    DatasetPrompts,
    Probes,
    Recipe,
    get_concept_type,
    parse_concepts,
)
from conceptlab.config.data import Corpus, Sentences, Task, TaskRows
from conceptlab.config.evidence import Evidence, Metric, Verdict
from conceptlab.config.tracking import Tracking
from conceptlab.config.training import FineTuning, Model, PostTraining, Variant
from conceptlab.errors import InputError, suggest_choices
from conceptlab.files import expand_path

COMBINED = "combined"
BASE = "base"
GOLD = "gold"  # the gold file's targets get their sets as a domain's do
RESERVED = (COMBINED, BASE, GOLD)
Part = Literal["ncp", "conem", "probes"]


def _flatten_keys(value: Any) -> Any:
    """Join nested keys with dots, so that `--config sweep.a.b=[1, 2]` works too."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, inner in value.items():
        is_nested = isinstance(inner, dict)
        flat |= (
            {f"{key}.{k}": v for k, v in _flatten_keys(inner).items()}
            if is_nested
            else {key: inner}
        )
    return flat


class Catalog(BaseConfig):
    """Everything that a study may use. The lists at the top level choose what runs."""

    corpora: dict[Name, Corpus] = {}
    sources: dict[Name, AnySource] = {}
    variants: dict[Name, Variant] = {}
    metrics: dict[Name, Metric] = {}
    tasks: dict[Name, Task] = {}
    concepts: dict[Concepts, Concept] = {}
    datasets: dict[Name, Dataset] = {}
    recipes: dict[Name, Recipe] = {"paper": Recipe()}


class Compute(BaseConfig):
    """Only the dtype, which follows `gpu` by default, is part of a result's key."""

    threads: PositiveInt = 1
    """Threads of a job that runs a model."""
    token_budget: PositiveInt | None = None
    """Tree nodes in one forward pass. The default follows the hardware."""
    gpu: bool = True
    """Give a GPU to each job that runs a model. On one machine, only if it has any."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """The compute dtype. `auto` is bfloat16 on a GPU that supports it, and float32 elsewhere."""
    gpus_per_job: PositiveInt = 1
    """Processes, one per GPU, that shard a job's model and divide its packs."""
    memory_factor: PositiveFloat = 1.0
    """Scales the memory that cluster jobs ask for."""
    time_factor: PositiveFloat = 1.0
    """Scales the time that cluster jobs ask for."""
    vllm_python: str | None = None
    """The Python of an environment with vLLM. By default the workflow makes one."""


class Study(BaseConfig):
    study: Name
    """The directory under `results_dir`."""
    parts: Annotated[list[Part], Field(min_length=1), Distinct] = ["ncp"]
    """What the default target, `tables` and `report.html` cover: `ncp`, `conem`, `probes`."""
    note: str = ""
    """Shown at the top of the report and under each table."""
    data_dir: str = "data"
    """The directory that the catalog's files are in."""
    results_dir: str = "results"
    """The directory for all studies."""
    language: str = "en"
    """The ISO 639-1 code of the corpora's language, such as `de`. It selects the tagger, the
    sentence splitter, the language filter, word frequencies and the list of slurs."""
    model: Model
    quantization: Literal["none", "nf4"] = "none"
    """How the base model is loaded, in every stage."""
    domains: Annotated[list[Name], Field(min_length=1), Distinct]
    """Keys of `catalog.corpora`."""
    combined: bool = True
    """Also train and score on equal fractions of the domains, if there are several."""
    variants: Annotated[list[Name], Field(min_length=1), Distinct]
    """Keys of `catalog.variants`."""
    tasks: Annotated[list[Name], Distinct] = []
    """Keys of `catalog.tasks`."""
    trained_domains: Annotated[list[Name], Field(min_length=1), Distinct] | None = None
    """Train only on these domains, and still score on every one. The default is all."""
    fine_tuned_domains: Annotated[list[Name], Distinct] | None = None
    """Fine-tune only the base and these domains' models. The default is all."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), Distinct] = [0]
    """Each model is trained once for each seed, which sets its first weights and data order."""
    data_seed: NonNegativeInt = 0
    """Decides the splits and the samples."""
    roles: dict[Name, Name] = {}
    """The key of `catalog.sources` that `context` and `dictionary` stand for."""
    next_word_prompts: list[str] = []
    """Beginnings of sentences, after which the report shows each model's top five tokens."""
    sweep: Annotated[
        dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_flatten_keys)
    ] = {}
    """Values for dotted keys, such as `post_training.learning_rate`. Every combination runs."""
    sentences: Sentences = Sentences()
    sets: Sets = Sets()
    post_training: PostTraining = PostTraining()
    fine_tuning: FineTuning = FineTuning()
    task_rows: TaskRows = TaskRows()
    verdict: Verdict = Verdict()
    evidence: Evidence = Evidence()
    conem: Conem = Conem()
    probes: Probes = Probes()
    compute: Compute = Compute()
    tracking: Tracking = Tracking()
    catalog: Catalog

    @property
    def all_domains(self) -> list[str]:
        return [*self.domains, COMBINED] if self.combined and self.domains[1:] else self.domains

    @property
    def trained(self) -> list[str]:
        return self.trained_domains or self.all_domains

    @property
    def tuned_domains(self) -> list[str]:
        return self.trained if self.fine_tuned_domains is None else self.fine_tuned_domains

    @property
    def scored_sources(self) -> list[str]:
        """The sources that the listed variants train on. Every model is scored on each."""
        names = (self.resolve_variant(name).source for name in self.variants)
        return sorted({name for name in names if name})

    @property
    def ranked_sources(self) -> list[str]:
        """The sources of `concept_ranking`. A control stands for the one that it imitates."""
        return sorted({*map(self.resolve_origin, self.scored_sources)})

    @property
    def target_sources(self) -> list[str]:
        """The sources whose files can decide the targets. A role counts even while no variant uses
        it, so that taking a variant off the list leaves the corpus as it is."""
        names = sorted({*map(self.resolve_origin, [*self.roles.values(), *self.scored_sources])})
        return [name for name in names if self.catalog.sources[name].kind in ("file", "thesaurus")]

    @property
    def covering_files(self) -> list[Source]:
        """File sources limit the sentences."""
        return [s for n in self.target_sources if (s := self.catalog.sources[n]).kind == "file"]

    @property
    def judged_sources(self) -> list[str]:
        """Files of sets, and any that belong to a domain, have nothing for the gold targets."""
        gold = self.evidence.gold
        names = (gold.sources or self.scored_sources) if gold else []
        origins = {name: self.catalog.sources[self.resolve_origin(name)] for name in names}
        return [
            name
            for name, origin in origins.items()
            if origin.kind != "file" and "{domain}" not in str(origin.settings)
        ]

    @property
    def called_sources(self) -> list[str]:
        """The sources that a job calls, with those that the controls among them imitate."""
        used = [*self.scored_sources, *self.judged_sources]
        return sorted({*used, *map(self.resolve_origin, used)})

    def list_components(self) -> list[tuple[str, Component, dict[str, Any]]]:
        """Return the config key, component and settings of each entry that a job calls."""
        entries = ((name, self.catalog.variants[name]) for name in self.variants)
        variants = ((name, entry) for name, entry in entries if not entry.external_kind)
        components = [(f"catalog.variants.{n}", v.component, v.settings) for n, v in variants]
        for name in self.called_sources:
            source = self.catalog.sources[name]
            settings = source.settings | source.resolve_files(self.resolve_data_path)
            components.append((f"catalog.sources.{name}", source.component, settings))
        for name, metric in self.catalog_metrics.items():
            components.append((f"catalog.metrics.{name}", metric.component, metric.settings))
        return components

    @property
    def catalog_metrics(self) -> dict[str, Metric]:
        """The entries of `catalog.metrics` that `verdict.metrics` lists."""
        entries = self.catalog.metrics
        return {name: entries[name] for name in self.verdict.metrics if name in entries}

    def resolve_origin(self, source: str) -> str:
        """Return the source that the control `source` imitates, or else `source`."""
        entry = self.catalog.sources[source]
        if isinstance(entry, ControlSource):
            return self.roles.get(entry.like, entry.like)
        return source

    def resolve_variant(self, name: str) -> Variant:
        """Return the variant `name` with its role replaced by the source of that role."""
        variant = self.catalog.variants[name]
        role = variant.source or ""
        return variant.model_copy(update={"source": self.roles.get(role, variant.source)})

    def list_source_files(self, source: Source, domain: str) -> dict[str, list[Path]]:
        """Return the files that each setting of `source` names."""
        files = source.resolve_files(
            lambda path: self.resolve_data_path(path.replace("{domain}", domain))
        )
        return {name: each if isinstance(each, list) else [each] for name, each in files.items()}

    def list_covering_files(self, domain: str) -> dict[str, list[Path]]:
        return {
            f"covering/{domain}/{index}": self.list_source_files(source, domain)["path"]
            for index, source in enumerate(self.covering_files)
        }

    def list_thesaurus_files(self, domain: str) -> dict[str, list[Path]]:
        sources = (self.catalog.sources[name] for name in self.target_sources)
        return {
            f"thesaurus/{index}": self.list_source_files(source, domain)["path"]
            for index, source in enumerate(s for s in sources if s.kind == "thesaurus")
        }

    def list_benchmark_files(self) -> dict[str, list[Path]]:
        """Return the user's task definitions, and the local data files that they name."""
        paths = self.list_data_files(*filter(None, [self.evidence.benchmarks.include_path]))
        scalars = (
            getattr(event, "value", "")
            for path in paths
            if path.suffix == ".yaml" and path.is_file()
            for event in yaml.parse(path.read_bytes())
        )
        names = (text for text in scalars if re.fullmatch(r".{1,250}\.\w{2,7}", text))
        data = {path for name in names for path in expand_path(Path(name)) if path.is_file()}
        return {"definitions": paths, "data": sorted(data)}

    def get_dataset_prompts(self, name: str) -> DatasetPrompts:
        fields = self.catalog.datasets[name].model_dump(include=set(DatasetPrompts.model_fields))
        return DatasetPrompts(**fields, name=name, slots=self.conem.slots)

    def resolve_data_path(self, path: str) -> Path:
        return Path(self.data_dir).expanduser() / Path(path).expanduser()

    def list_data_files(self, *patterns: str) -> list[Path]:
        """Return the files that `patterns` name under `data_dir`: files, directories or globs."""
        return [path for each in patterns for path in expand_path(self.resolve_data_path(each))]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        catalog = self.catalog
        errors = [
            *_check_known("domains", self.domains, catalog.corpora),
            *_check_known("variants", self.variants, catalog.variants),
            *_check_known("tasks", self.tasks, catalog.tasks),
            *_check_known("roles", self.roles.values(), catalog.sources),
            *_check_known("trained_domains", self.trained, self.all_domains),
            *_check_known("fine_tuned_domains", self.fine_tuned_domains or [], self.trained),
            *self._check_sources(),
            *self._check_conem(),
            *self._check_evidence(),
            *self.verdict.check_metric_names(catalog.metrics),
        ]
        for name, variant in catalog.variants.items():
            key = f"catalog.variants.{name}.source"
            if error := variant.check_source():
                errors.append(f"{key}: {error}")
            elif variant.source:
                errors += _check_known(key, [variant.source], [*self.roles, *catalog.sources])
        if self.post_training.full_weights and self.quantization != "none":
            errors.append("post_training.full_weights: it needs `quantization: none`.")
        for key in ("corpora", "variants", "datasets"):
            names = getattr(catalog, key)
            errors += [f"catalog.{key}: {n!r} is reserved." for n in RESERVED if n in names]
        errors += [
            f"catalog.tasks: {name!r} is reserved for a column of the tables."
            for name in ("measure", "variant", "domain", "base_model", "quantization")
            if name in catalog.tasks
        ]
        if errors:
            raise ValueError("\n  ".join(errors))
        return self

    def _check_sources(self) -> list[str]:
        sources, gold = self.catalog.sources, self.evidence.gold
        real = [name for name, source in sources.items() if not isinstance(source, ControlSource)]
        errors = _check_known("evidence.gold.sources", (gold and gold.sources) or [], sources)
        for name in sources:
            errors += _check_known(
                f"catalog.sources.{name}.like", [self.resolve_origin(name)], real
            )
        for name, source in sources.items():
            try:  # A user's file is checked before a run, since that imports it.
                if ":" not in source.kind and source.component.is_built_in:
                    settings = source.settings | source.resolve_files(Path)
                    validate_settings(load_function(source.component), settings)
            except InputError as error:
                errors.append(f"catalog.sources.{name}: {error}")
        return errors

    def _check_evidence(self) -> list[str]:
        evidence = self.evidence
        needs = {
            "substitute_ranking": ("substitute_ranking", evidence.substitute_ranking),
            "sentence_similarity": ("sentence_similarity", evidence.sentence_similarity),
            "benchmark_accuracy": ("benchmarks.tasks", evidence.benchmarks.tasks),
        }
        return [
            f"verdict.metrics: {metric} needs `evidence.{key}`."
            for metric, (key, value) in needs.items()
            if metric in self.verdict.metrics and not value
        ] + [
            f"evidence.sentence_similarity.{name}.hub.test: name the split to use."
            for name, entry in evidence.hub_ratings.items()
            if not entry.hub.test
        ]

    def _check_conem(self) -> list[str]:
        catalog, conem = self.catalog, self.conem
        errors = [
            *_check_known("conem.datasets", conem.datasets, catalog.datasets),
            *_check_known("conem.held_out", conem.held_out, catalog.datasets),
            *_check_known("conem.recipes", conem.recipes, catalog.recipes),
            *_check_known("probes.recipe", [self.probes.recipe], catalog.recipes),
        ]
        if not conem.datasets and self.parts != ["ncp"]:
            errors.append("conem.datasets: `conem` and `probes` in `parts` need a data set.")
        trained: set[str] = set()
        for name in filter(catalog.datasets.__contains__, conem.all_datasets):
            entry, key = catalog.datasets[name], f"catalog.datasets.{name}"
            used = parse_concepts(entry.concepts + "".join(entry.label_concepts))
            errors += _check_known(key, used, catalog.concepts)
            errors += _check_known(
                f"{key}, against conem.slots", {*map(get_concept_type, used)}, conem.slots
            )
            if name in conem.datasets:
                trained.update(used)
            elif conem.datasets and (untrained := set(used) - trained):
                errors.append(f"{key}: it is held out, and no other set has {min(untrained)}.")
        return errors


def _check_known(key: str, names: Iterable[str], known: Iterable[str]) -> list[str]:
    choices = list(known)
    return [
        f"{key}: {n!r} is unknown. {suggest_choices(n, choices)}" for n in names if n not in choices
    ]


def load_study(config: Mapping[str, Any]) -> Study:
    try:
        return Study.model_validate(dict(config))
    except ValidationError as error:
        errors = "\n  ".join(_format_error(error) for error in error.errors())
        raise InputError(f"The configuration is not valid:\n  {errors}") from None


def _format_error(error: Mapping[str, Any]) -> str:
    parts = [*map(str, error["loc"])]
    if parts[:2] == ["catalog", "sources"] and parts[3:] and parts[3].endswith("Source"):
        del parts[3]  # the union's tag
    location = ".".join(parts)
    context, value = error.get("ctx", {}), error["input"]
    if error["type"] == "value_error":
        text = str(context["error"])
    elif error["type"] in ("literal_error", "union_tag_invalid"):
        value = context.get("tag", value)
        choices = re.findall("'(.*?)'", context.get("expected") or context["expected_tags"])
        text = f"{value!r} is not allowed. {suggest_choices(value, choices)}"
    elif error["type"] == "missing":
        text = "This key is required."
    elif error["type"] == "string_type" and isinstance(value, bool):
        text = f"YAML read this as {value}. Put it in quotes."
    else:
        text = f"{error['msg']}, but it is {value!r}."
    return f"{location}: {text}" if location else text
