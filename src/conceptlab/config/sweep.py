"""A sweep's points: the study with each combination of the swept values."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import permutations, product
from typing import Any, NamedTuple

from conceptlab.config.study import Study, load_study
from conceptlab.config.usage import explain_unused_setting
from conceptlab.errors import InputError
from conceptlab.files import hash_json

MAX_POINTS = 64
POINT_NOTE = "This is one point of a sweep. Only the sweep's own verdict allows for the others."
# Validation data chooses among these settings' values. Others change the model or the test data.
TUNED_PREFIXES = ("post_training.", "fine_tuning.", "catalog.variants.")
SWEPT_SECTIONS = {
    *("model", "quantization", "data_seed", "sentences", "sets", "post_training", "fine_tuning"),
    *("task_rows", "conem", "probes", "catalog"),
}
KeyPath = tuple[str, ...]


class SweepPoint(NamedTuple):
    values: dict[str, Any]
    study: Study


def expand_sweep(study: Study) -> dict[str, SweepPoint]:
    """Return the points by name. A name depends on that point's values alone."""
    points: dict[str, SweepPoint] = {}
    for values in product(*study.sweep.values()) if study.sweep else []:
        if len(points) == MAX_POINTS:
            raise InputError(f"sweep: it has over {MAX_POINTS} points.")
        point = _build_point(study, dict(zip(study.sweep, values, strict=True)))
        name = "_".join(_format_value(*pair) for pair in sorted(point.values.items()))
        if name in points or any(point.study == other.study for other in points.values()):
            raise InputError(f"sweep: the point {point.values} is listed twice.")
        points[name] = point
    return points


def group_competing_points(points: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Return the names of `points`, grouped by their values outside `TUNED_PREFIXES`."""
    groups: dict[str, list[str]] = {}
    for name, values in points.items():
        leaves = {".".join(path): value for path, value in _iter_swept_leaves(values)}
        fixed = {key: value for key, value in leaves.items() if not key.startswith(TUNED_PREFIXES)}
        groups.setdefault(hash_json(fixed), []).append(name)
    return [*groups.values()]


def _iter_swept_leaves(values: Mapping[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and value of each setting in `values`, which are by dotted key."""

    def iter_leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                yield from iter_leaves((*path, str(key)), inner)
        else:
            yield path, value

    for key, value in values.items():
        yield from iter_leaves(tuple(key.split(".")), value)


def _build_point(study: Study, values: dict[str, Any]) -> SweepPoint:
    config = study.model_dump(mode="json", exclude={"sweep"})
    config["note"] = f"{study.note} {POINT_NOTE}".strip()
    for key in values:
        parents = key.split(".")[:-1]
        if not isinstance(_get_setting(config, parents), dict):
            raise InputError(f"sweep: {'.'.join(parents)!r} is not a section of the config.")
    leaves = [*_iter_swept_leaves(values)]
    for (first, _), (second, _) in permutations(leaves, 2):
        if second[: len(first)] == first:
            raise InputError(f"sweep: two of its keys set {'.'.join(second)}.")
    for path, value in leaves:
        _set_setting(config, path, value)
    try:
        point = load_study(config)
    except InputError as error:
        raise InputError(f"sweep, at {values}: {error}") from None
    if _describe_jobs(point) != _describe_jobs(study) or any(
        key.partition(".")[0] not in SWEPT_SECTIONS for key in values
    ):
        raise InputError(
            f"sweep: {values} changes which jobs exist, or changes no result. List further "
            "`variants`, `domains`, `tasks` or `seeds` instead, or run a second study."
        )
    for path, _ in leaves:
        if reason := explain_unused_setting(point, path):
            raise InputError(f"sweep: {'.'.join(path)} changes no result, since {reason}.")
    settings = point.model_dump(mode="json")
    validated = {
        key: _select_swept(_get_setting(settings, key.split(".")), value)
        for key, value in values.items()
    }
    return SweepPoint(validated, point)


def _set_setting(config: dict[str, Any], path: KeyPath, value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(config.get(key), dict):
            config[key] = {}
        config = config[key]
    config[path[-1]] = value


def _select_swept(setting: Any, swept: Any) -> Any:
    """Return the validated `setting`, and of a mapping only the keys that `swept` has."""
    if not (isinstance(setting, dict) and isinstance(swept, Mapping)):
        return setting
    return {key: _select_swept(inner, swept[key]) for key, inner in setting.items() if key in swept}


def _get_setting(config: Any, keys: list[str]) -> Any:
    return reduce(
        lambda value, key: value.get(key) if isinstance(value, dict) else None, keys, config
    )


def _describe_jobs(study: Study) -> list[Any]:
    """Return the settings in `SWEPT_SECTIONS` that decide the jobs and their inputs."""
    catalog, conem = study.catalog, study.conem
    labelled = [*catalog.tasks.values(), *catalog.datasets.values()]
    return [
        study.post_training.full_weights,
        [(v.objective == "ntp", v.source, v.external_kind) for v in catalog.variants.values()],
        [
            source.model_dump(include={"kind", "like", "backend"})
            for source in catalog.sources.values()
        ],
        [(m.kind, m.higher_is_better, bool(m.file)) for m in catalog.metrics.values()],
        [(bool(corpus.files), bool(corpus.hub)) for corpus in catalog.corpora.values()],
        [bool(entry.files) or entry.hub for entry in labelled],
        [conem.datasets, conem.held_out, conem.recipes, conem.baselines, study.probes.recipe],
    ]


def _format_value(key: str, value: Any) -> str:
    text = re.sub(r"[^A-Za-z0-9.-]+", "-", str(value).rstrip("/").rpartition("/")[2]).strip("-")[
        :40
    ]
    suffix = "" if text == str(value) else f"-{hash_json(value)[:6]}"
    return f"{key.rpartition('.')[2]}-{text}{suffix}"
