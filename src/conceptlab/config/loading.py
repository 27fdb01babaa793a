"""Config files as text: repeated keys, and environment variables in paths."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from string import Template
from typing import Any

import yaml

from conceptlab.errors import InputError

# The dotted keys of all settings that can name a file or directory.
PATH_SETTINGS = (
    *("data_dir", "results_dir", "compute.vllm_python", "tracking.mlflow.uri"),
    *("model.name", "*.model.name", "*.hub.id", "*.path", "*.include_path"),
    *("catalog.*.files", "catalog.*.files.*"),
    *("catalog.variants.*.adapter", "catalog.variants.*.full_model"),
    *("evidence.word_similarity.*", "evidence.substitute_ranking.*"),
    "evidence.sentence_similarity.*",
)


def read_yaml(path: Path) -> Any:
    """Return the content of a YAML file of the project."""
    check_unique_keys(path)
    return yaml.load(path.read_bytes(), yaml.CSafeLoader)


def check_unique_keys(path: Path) -> None:
    """Raise if a mapping of the YAML or JSON file repeats a key, which loaders allow."""
    text = path.read_text(encoding="utf-8").expandtabs()  # JSON may be indented with tabs
    pending, visited = [yaml.compose(text, yaml.SafeLoader)], set()
    while pending:
        node = pending.pop()
        if node in visited:  # an alias
            continue
        visited.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            line_numbers: dict[str, int] = {}
            for key, value in node.value:
                name, line_number = str(key.value), key.start_mark.line + 1
                if name in line_numbers and name != "<<":  # repeated merges all apply
                    raise InputError(
                        f"{path}: duplicate key {name!r}, on lines {line_numbers[name]} and "
                        f"{line_number}. Merge them into one."
                    )
                line_numbers[name] = line_number
                pending.append(value)


def expand_variables(value: Any, key: str = "") -> Any:
    """Return the config `value` with `$NAME` and `${NAME}` expanded in `PATH_SETTINGS`."""
    if isinstance(value, Mapping):
        prefix = f"{key}." if key else ""
        return {name: expand_variables(each, f"{prefix}{name}") for name, each in value.items()}
    if isinstance(value, list):
        return [expand_variables(each, key) for each in value]
    if not (isinstance(value, str) and "$" in value):
        return value
    if not any(fnmatchcase(key.removeprefix("sweep."), pattern) for pattern in PATH_SETTINGS):
        return value
    template = Template(value)
    for name in template.get_identifiers():
        if not os.environ.get(name):
            raise InputError(
                f"{key}: {value!r} uses the environment variable {name}, which is unset or empty. "
                "Set it, or write `$$` for a literal `$`."
            )
    return template.safe_substitute(os.environ)
