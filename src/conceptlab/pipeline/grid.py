"""The runs of a study, and the files that hold their results."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from conceptlab.config.concepts import ControlSource, LlmSource, RerankSource
from conceptlab.config.conem import PAPER_RECIPE
from conceptlab.config.data import SPLITS, LabelledData
from conceptlab.config.study import BASE, COMBINED, Study
from conceptlab.pipeline.paths import (
    StudyPaths,
    fill,
    get_adapter_files,
    get_curve_file,
    get_model_files,
    get_result_files,
    get_score_files,
    get_split_files,
)
from conceptlab.pipeline.stage import RunId

BASE_RUN = RunId(train_domain=BASE, variant=BASE, seed=0)


def match_any(names: Iterable[str]) -> str:
    """Return a wildcard constraint that matches `names`."""
    return "|".join(map(re.escape, names)) or "(?!)"


def format_model(run: RunId) -> str:
    return BASE if run.variant == BASE else f"{run.train_domain}/{run.variant}"


def format_parent(run: RunId) -> str:
    return BASE if run.variant == BASE else f"{format_model(run)}/seed{run.seed}"


class Grid:
    """`tasks` are the tasks that can run. Methods that take `wildcards` are input functions."""

    def __init__(self, study: Study, paths: StudyPaths, tasks: Sequence[str]) -> None:
        self._study, self._paths, self.tasks = study, paths, tasks
        runs = [BASE_RUN, *self.list_runs(study.all_domains)]
        self.runs_by_parent = {format_parent(run): run for run in runs}
        self._runs_by_model = {format_model(run): run for run in runs}

    def get_constraints(self) -> dict[str, str]:
        study = self._study
        domain, variant = match_any(study.all_domains), match_any(study.variants)
        seed = match_any(map(str, study.seeds))
        return {
            "domain": domain,
            "variant": variant,
            "source": match_any(study.catalog.sources),
            "task": match_any(study.catalog.tasks),
            "dataset": match_any(study.conem.all_datasets),
            "run": match_any([*study.conem.datasets, COMBINED] if study.conem.datasets else []),
            "benchmark": match_any(study.evidence.benchmarks.tasks),
            "ratings": match_any(study.evidence.hub_ratings),
            "recipe": match_any(study.catalog.recipes),
            "scope": f"separate|{COMBINED}",
            "choice": "paper|best",
            "baseline": "label_names|gen_z",
            "part": "ncp|conem|probes",
            "seed": "0|[1-9][0-9]*",
            "model": f"{BASE}|(?:{domain})/(?:{variant})",
            "parent": f"{BASE}|(?:{domain})/(?:{variant})/seed(?:{seed})",
        }

    def get_run(self, wildcards: Any) -> RunId:
        """Return the run that `wildcards` name, by `parent`, `model`, or `domain` and `variant`."""
        names = dict(wildcards.items())
        if "parent" in names:
            return self.runs_by_parent[names["parent"]]
        if "seed" not in names:
            return BASE_RUN
        model = names.get("model") or f"{names['domain']}/{names['variant']}"
        return self._runs_by_model[model].model_copy(update={"seed": int(names["seed"])})

    def list_runs(self, domains: Sequence[str]) -> list[RunId]:
        cells = product(domains, self._study.variants, self._study.seeds)
        return [RunId(train_domain=d, variant=v, seed=s) for d, v, s in cells]

    def list_next_word_runs(self) -> list[RunId]:
        runs = self.list_runs(self._study.trained[-1:])
        return [run for run in runs if run.seed == self._study.seeds[0]]

    def list_parent_files(self, wildcards: Any) -> list[str]:
        return self.list_adapter_files([self.get_run(wildcards)])

    def list_adapter_files(self, runs: Sequence[RunId]) -> list[str]:
        layouts = {"adapter": get_adapter_files, "full_model": get_model_files}
        files = []
        for run in (run for run in runs if run.variant != BASE):
            kind = self._study.catalog.variants[run.variant].external_kind
            get_files = layouts[kind] if kind else self._paths.get_parent_files
            files += list_files(get_files, self.list_adapter_directories([run]))
        return files

    def list_variants(self, external_kind: str | None) -> list[str]:
        """Return the variants of `external_kind`. With None, those that the study trains."""
        entries = self._study.catalog.variants
        return [n for n in self._study.variants if entries[n].external_kind == external_kind]

    def list_curve_files(self, runs: Sequence[RunId]) -> list[str]:
        """Return the post-training loss curves of `runs`. An external model has none."""
        names = self.list_variants(None)
        directories = self.list_adapter_directories([run for run in runs if run.variant in names])
        return [*map(get_curve_file, directories)]

    def list_adapter_directories(self, runs: Sequence[RunId]) -> list[str]:
        parents = (format_parent(run) for run in runs if run.variant != BASE)
        return [fill(self._paths.parent_adapter, parent=parent) for parent in parents]

    def list_training_sets(self, wildcards: Any) -> list[str]:
        source, domain = self._study.resolve_variant(wildcards.variant).source, wildcards.domain
        domains = self._list_own_domains(domain) if source else []
        return [fill(self._paths.sets, source=source, domain=name) for name in domains]

    def _list_own_domains(self, domain: str) -> list[str]:
        return sorted(self._study.domains) if domain in (COMBINED, BASE) else [domain]

    def list_ranking_files(self, runs: Sequence[RunId]) -> list[str]:
        """Return the concept rankings of `runs` in their own domains, and the base's in all."""
        return [
            fill(self._paths.concept_ranking, parent=format_parent(run), domain=domain)
            for run in (runs if self._study.ranked_sources else [])
            for domain in self._list_own_domains(run.train_domain)
        ]

    def get_validation_inputs(self, wildcards: Any) -> dict[str, Any]:
        domain = self.get_run(wildcards).train_domain
        pairs = product(self._study.ranked_sources, self._list_own_domains(domain))
        others = sorted({*self._study.domains} - {*self._list_own_domains(domain)})
        return {
            "sentences": fill(self._paths.sentences, domain=domain),
            "other_sentences": [fill(self._paths.sentences, domain=name) for name in others],
            "distractors": [fill(self._paths.distractors, source=s, domain=d) for s, d in pairs],
        }

    def get_source_model(self, wildcards: Any) -> dict[str, str]:
        source = self._study.catalog.sources[wildcards.source]
        is_served = isinstance(source, LlmSource) and source.backend == "openai"
        return {} if is_served else {"model": self._paths.source_model}

    def get_source_inputs(self, wildcards: Any) -> dict[str, str]:
        """Return what a source's sets are built from, besides the targets."""
        match self._study.catalog.sources[wildcards.source]:
            case LlmSource():
                return {"replies": self._paths.replies}
            case RerankSource():
                return {"ranking": self._paths.ranking}
            case ControlSource():
                origin = self._study.resolve_origin(wildcards.source)
                return {"like": fill(self._paths.sets, source=origin, domain=wildcards.domain)}
        return {}

    def list_corpus_download(self, domain: str) -> list[str]:
        corpus = self._study.catalog.corpora[domain]
        if corpus.files:
            return []
        return [self._paths.hub_corpus if corpus.hub else self._paths.collected]

    def list_perplexity_directories(self, runs: Sequence[RunId]) -> list[str]:
        """`combined` needs no job: its test sentences are among those of the other domains."""
        pairs = product(map(format_parent, runs), self._study.domains)
        return [fill(self._paths.perplexity, parent=name, domain=on) for name, on in pairs]

    def list_tuned_directories(self, domains: Sequence[str], with_base: bool = False) -> list[str]:
        tuned = [domain for domain in domains if domain in self._study.tuned_domains]
        models = [BASE] * with_base + [f"{d}/{v}" for d, v in product(tuned, self._study.variants)]
        return [
            fill(self._paths.fine_tuned, task=task, model=model, seed=seed)
            for task, model, seed in product(self.tasks, models, self._study.seeds)
        ]

    def list_domain_results(self, domain: str) -> list[str]:
        """Return a domain's models, their perplexities and the base's, and their task results."""
        runs, tuned = self.list_runs([domain]), self.list_tuned_directories([domain])
        return [
            *self.list_adapter_files(runs),
            *list_files(get_adapter_files, tuned),
            *list_files(get_score_files, self.list_perplexity_directories([BASE_RUN, *runs])),
            *self.list_ranking_files(runs),
            *list_files(get_result_files, tuned),
        ]

    def list_run_datasets(self, run: str) -> list[str]:
        """Return the training data of a CONEM run: a data set's Separate run, or `combined`."""
        return sorted(self._study.conem.datasets) if run == COMBINED else [run]

    def list_dataset_rows(self, run: str) -> list[str]:
        return [fill(self._paths.dataset_rows, dataset=n) for n in self.list_run_datasets(run)]

    def list_classified_directories(self) -> list[str]:
        conem = self._study.conem
        pairs = [
            *product([*conem.baselines, "combined_paper", "combined_best"], conem.all_datasets),
            *product(["separate_paper", "separate_best"], conem.datasets),
        ]
        return [self._paths.get_classified(*pair) for pair in pairs]

    def list_candidate_runs(self, wildcards: Any) -> list[str]:
        """Return the directories of the CONEM runs among which a classification chooses."""
        recipes = [PAPER_RECIPE] if wildcards.choice == "paper" else self._study.conem.recipes
        run = COMBINED if wildcards.scope == COMBINED else wildcards.dataset
        return [fill(self._paths.concept_run, run=run, recipe=recipe) for recipe in recipes]


def get_hub_splits(entry: LabelledData, directory: str) -> dict[str, str]:
    """Return the downloaded splits of `entry`, or none if it has local files."""
    splits = [] if entry.files else [split for split in SPLITS if getattr(entry.hub, split)]
    return {split: get_split_files(directory)[split] for split in splits}


def list_files(
    get_files: Callable[[str], dict[str, str]], directories: Iterable[str], *names: str
) -> list[str]:
    """Return the files called `names`, by default all, of each of `directories`."""
    groups = map(get_files, directories)
    return [files[name] for files in groups for name in names or files]
