"""Makes Snakemake run exactly the jobs that the planner chooses.

Snakemake decides by modification times and by its records in `.snakemake/`, and has no public way
to defer to another source.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import WildcardError
from snakemake.io import IOFile, apply_wildcards, flag
from snakemake.iocontainers import Wildcards

from conceptlab.pipeline.paths import POINT_WILDCARD
from conceptlab.pipeline.planner import JobDefinition, Planner
from conceptlab.store.provenance import Provenance

RESTORE_PREFIX = "restore_"


def list_stage_rules(workflow: Any) -> list[Any]:
    return [rule for rule in workflow.rules if "script" in rule.params.keys()]  # noqa: SIM118


def list_cluster_rules(workflow: Any) -> list[str]:
    return [rule.name for rule in list_stage_rules(workflow) if "runtime" in rule.resources]


def _group_paths(files: Any) -> dict[str, list[str]]:
    return {
        name: [str(value)] if isinstance(value, str) else [*map(str, value)]
        for name, value in files.items()
    }


class RuleIndex:
    """Finds the job that makes a path, from the rules as the Snakefile states them."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._rules = {rule.name: rule for rule in list_stage_rules(workflow)}
        self._patterns = [(rule, output) for rule in self._rules.values() for output in rule.output]
        self._candidates: dict[str, list[tuple[Any, Any]]] = {}
        self._expansions: dict[tuple[Any, ...], Any] = {}

    def find_producer(self, path: str) -> JobDefinition | None:
        name = path.rpartition("/")[2]
        if name not in self._candidates:
            self._candidates[name] = [
                (rule, pattern)
                for rule, pattern in self._patterns
                if "{" in (last := pattern.rpartition("/")[2]) or last == name
            ]
        for rule, pattern in self._candidates[name]:
            if match := pattern.match(path):
                return self._define_job(rule, match.groupdict())
        return None

    def list_target_paths(self, targets: Collection[str]) -> Iterator[str]:
        """Yield the files that `targets` request: rule names or paths, by default `all`."""
        for target in targets or [self._workflow.default_target]:
            if not self._workflow.is_rule(target):
                yield target
            elif not (rule := self._workflow.get_rule(target)).has_wildcards():
                yield from map(str, rule.output or self._expand_input(rule, {})[0])

    def clear_input_cache(self) -> None:
        """Call this when an input function would return other paths than before."""
        self._expansions.clear()

    def list_view_directories(self, provenance: Provenance) -> set[Path]:
        """Return where a run writes the result of `provenance`, at the sweep point `{point}`.

        If this config lacks the result's rule, every rule with its kind of file stands for it.
        """
        suffix = Path(provenance.outputs[0]).suffix
        own_rule = self._rules.get(provenance.rule)
        similar_rules = (rule for rule in self._rules.values() if rule.output[0].endswith(suffix))
        wildcards = provenance.wildcards | {"point": POINT_WILDCARD}
        directories = set()
        for rule in [own_rule] if own_rule else similar_rules:
            with suppress(WildcardError):
                directories.add(Path(_apply_wildcards(rule.output[0], wildcards)).parent)
        return directories

    def defer_to_planner(self, get_planner: Callable[[], Planner]) -> None:
        """Give each path one producer: its `restore_` rule on a store hit, else its stage rule."""
        for name, stage in self._rules.items():
            for rule in (stage, self._workflow.get_rule(RESTORE_PREFIX + name)):
                self._override_rule(rule, stage, get_planner)

    def _override_rule(self, rule: Any, stage: Any, get_planner: Callable[[], Planner]) -> None:
        def is_producer(path: str) -> bool:
            job = get_planner().plan_output(str(path))
            if job is None or job.rule != stage.name:
                return False
            return (job.action == "restore") == (rule is not stage)

        def expand_input(wildcards: Any, groupid: Any = None) -> Any:
            job = get_planner().plan_output(str(stage.output[0].apply_wildcards(wildcards)))
            assert job
            inputs, *rest = self._expand_input(stage, dict(wildcards.items()))
            if job.original:
                inputs = type(inputs)(toclone=inputs)
                inputs.append(IOFile(job.original.first_output, rule=rule))
            if job.action != "keep":
                self._workflow.dag.forcefiles.update(job.definition.output_paths)
                return inputs, *rest
            ancient = type(inputs)(toclone=inputs, custom_map=lambda f: _make_ancient(f, rule))
            return ancient, *rest

        rule.is_producer, rule.expand_input = is_producer, expand_input

    def _expand_input(self, rule: Any, wildcards: dict[str, str]) -> Any:
        key = (rule.name, *sorted(wildcards.items()))
        if key not in self._expansions:
            self._expansions[key] = type(rule).expand_input(rule, Wildcards(fromdict=wildcards))
        return self._expansions[key]

    def _define_job(self, rule: Any, wildcards: dict[str, str]) -> JobDefinition:
        inputs = _group_paths(self._expand_input(rule, wildcards)[0])
        outputs = _group_paths(rule.output)
        return JobDefinition(
            rule.name,
            {name: value for name, value in wildcards.items() if name != "point"},
            rule.params.script,
            inputs,
            {
                name: [_apply_wildcards(path, wildcards) for path in paths]
                for name, paths in outputs.items()
            },
            _apply_wildcards(rule.log[0], wildcards),
            wildcards.get("point", ""),
        )


def _apply_wildcards(pattern: str, wildcards: dict[str, str]) -> str:
    return str(apply_wildcards(str(pattern), wildcards))


def _make_ancient(path: Any, rule: Any) -> Any:
    return IOFile(flag(str(path), "ancient"), rule=rule)
