"""The planned measurements of a study, and a reader for the results that exist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conceptlab.config.plan import StudyPlan
from conceptlab.config.report import ReportConfig
from conceptlab.config.study import BASE, COMBINED
from conceptlab.config.training import Variant
from conceptlab.files import read_json

MODEL = ["train_domain", "variant"]
_SCORED = [*MODEL, "seed", "domain", "sentence", "log_prob"]
_COLUMNS = {
    "sentences": [*_SCORED, "tokens", "correct_tokens"],
    "members": [*_SCORED, "source", "start", "member"],
    "ranking": [*MODEL, "seed", "domain", "sentence", "source", "word", "accuracy"],
    "corpora": ["domain", "sentence", "split", "document"],
}


@dataclass(frozen=True)
class Plan(StudyPlan):
    variants: Mapping[str, Variant] = field(default_factory=dict)
    """Each with the name of its source, not of a role."""
    datasets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """CONEM's, each with `stand_in`, `paper_f1`, `labels` and `is_held_out`."""
    points: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """A sweep's points, each with its swept values."""

    @classmethod
    def from_config(cls, config: ReportConfig) -> Self:
        mappings: dict[str, Any] = {
            n: dict(getattr(config, n)) for n in ("variants", "datasets", "points")
        }
        return cls(**mappings, **vars(config.plan))

    def get_effect_size(self, metric: str) -> float:
        return float(self.effect_sizes.get(metric, 1))

    @property
    def trained(self) -> Sequence[str]:
        return self.trained_domains or self.domains

    @property
    def baseline(self) -> str | None:
        return next((name for name, v in self.variants.items() if v.objective == "ntp"), None)

    @property
    def external_variants(self) -> list[str]:
        return [name for name, variant in self.variants.items() if variant.external_kind]

    @property
    def held_out_datasets(self) -> list[str]:
        return [name for name, entry in self.datasets.items() if entry["is_held_out"]]

    def count_runs(self, variant: str) -> int:
        return 1 if variant == BASE else len(self.seeds)

    @property
    def sources(self) -> list[str]:
        return sorted({variant.source for variant in self.variants.values() if variant.source})

    def list_models(self, domains: Sequence[str]) -> list[tuple[str, str]]:
        return [(BASE, BASE), *((d, variant) for d in domains for variant in self.variants)]


class Results:
    """Result files by their kind."""

    def __init__(self, files: Mapping[str, Sequence[Path]]) -> None:
        self._files = files
        self._frames: dict[tuple[str, ...], pd.DataFrame] = {}

    def select_point(self, name: str) -> Results:
        """Return the results of one sweep point, whose kinds are `<name>/<kind>`."""
        pairs = ((kind.partition("/"), paths) for kind, paths in self._files.items())
        return Results({kind: paths for (point, _, kind), paths in pairs if point == name})

    def select_kind(self, kind: str) -> Results:
        return Results({kind: self._files.get(kind, [])})

    def read_rows(self, kind: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        if (key := (kind, *(columns or []))) not in self._frames:
            paths = self._files.get(kind, [])
            tables = [t for path in paths if (t := pq.ParquetFile(path).read(columns)).num_rows]
            self._frames[key] = (
                pa.concat_tables(tables, promote_options="permissive").to_pandas()
                if tables
                else pd.DataFrame(columns=columns or _COLUMNS.get(kind))
            )
        return self._frames[key].copy(deep=False)

    def read_answers(self) -> pd.DataFrame:
        """Return every model's answers on every task, without the texts."""
        names = ["task", *MODEL, "seed", "tuned"]
        return self.read_rows("answers", [*names, "group", "label", "prediction", "most_probable"])

    def add_document_groups(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add `group`: the document that each row's sentence is from."""
        corpora = self.read_rows("corpora", ["domain", "sentence", "document"])
        groups = corpora.assign(group=corpora.domain + "/" + corpora.document)
        return rows.merge(groups.drop(columns="document"), on=["domain", "sentence"])

    def read_records(self, kind: str) -> pd.DataFrame:
        records = map(read_json, self._files.get(kind, []))
        return pd.DataFrame([record for record in records if record])  # empty after divergence

    @cached_property
    def provenance_records(self) -> list[dict[str, Any]]:
        """The provenance of the jobs behind the files. It is beside them, in a view or an entry."""
        names: dict[Path, set[str]] = {}
        for path in (path for paths in self._files.values() for path in paths):
            names.setdefault(path.parent, set()).add(path.name)
        return [
            record
            for directory, own_names in names.items()
            for record in map(read_json, sorted(directory.glob("*provenance.json")))
            if own_names.intersection(record.get("outputs", []))
        ]

    def list_diverged_variants(self, with_tasks: bool) -> set[str]:
        """Return the variants with a diverged run. Fine-tuning counts only `with_tasks`."""
        records = (each for each in self.provenance_records if each.get("diverged"))
        runs = (each["settings"].get("identity") for each in records)
        return {run["variant"] for run in runs if run and (with_tasks or "task" not in run)}

    def list_variants_with_shared_model(self) -> set[str]:
        """Return the variants in which two seeds of one domain have equal model files."""
        seeds: dict[tuple[str, ...], set[int]] = {}
        for record in self.provenance_records:
            run, inputs = record["settings"].get("identity", {}), record.get("inputs", {})
            digests = [inputs[name] for name in sorted(inputs) if name.startswith("adapters/")]
            if digests and "variant" in run:
                key = (run["variant"], run["train_domain"], *digests)
                seeds.setdefault(key, set()).add(run["seed"])
        return {variant for (variant, *_), each in seeds.items() if len(each) > 1}

    def append_combined_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows`, plus a copy with domain `combined` of those in its sentences."""
        combined = self.read_rows("combined")
        if rows.empty or combined.empty:
            return rows
        combined_rows = rows.merge(combined[["domain", "sentence"]])
        # A model that lacks one domain's rows would otherwise be scored on the others alone.
        keys = [key for key in (*MODEL, "seed", "source") if key in rows]
        covered = rows.groupby(keys).domain.nunique() == combined.domain.nunique()
        combined_rows = combined_rows.merge(covered[covered].reset_index()[keys])
        return pd.concat([rows, combined_rows.assign(domain=COMBINED)], ignore_index=True)
