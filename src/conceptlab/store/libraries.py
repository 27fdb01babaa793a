"""The libraries that compute a stage, derived from the imports of its code."""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata

# These transfer, schedule, validate or log. No number depends on their version.
_EXCLUDED_MODULES = frozenset(
    {
        *("conceptlab", "datasets", "filelock", "httpx2", "huggingface_hub", "openai"),
        *("platformdirs", "psutil", "pydantic", "pydantic_core", "rattler", "requests", "rich"),
        *("safetensors", "tenacity", "threadpoolctl", "tqdm", "yaml"),
    }
)
# These also count where a stage reaches them only through another library's requirements.
_BACKENDS = frozenset({"numpy", "scipy", "thinc", "tokenizers"})


def resolve_versions(modules: Iterable[str]) -> dict[str, str]:
    """Return the minor version of each installed distribution behind the top-level `modules`."""
    third_party = set(modules) - sys.stdlib_module_names - _EXCLUDED_MODULES
    names = {name for module in third_party for name in _list_distributions(module)}
    return {name: version for name in sorted(names) if (version := _get_planned_version(name))}


def read_version(name: str) -> str | None:
    """Return the installed version of the distribution `name`, or None if there is none."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def query_version(name: str, python: str) -> str | None:
    """Return `read_version(name)` in the environment of the interpreter `python`."""
    code = f"from importlib.metadata import version; print(version({name!r}))"
    process = subprocess.run([python, "-P", "-c", code], capture_output=True, text=True)
    return process.stdout.strip() or None


def get_minor_version(version: str) -> str:
    """Return "2.16" for "2.16.1+cu130"."""
    return ".".join(re.findall(r"\d+", version.partition("+")[0])[:2])


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


@cache
def _get_planned_version(name: str) -> str | None:
    version = read_version(name)
    return version and get_minor_version(version)


@cache
def _list_distributions(module: str) -> list[str]:
    """Return the distribution that provides `module`, and the `_BACKENDS` that it requires."""
    name = module if _get_planned_version(module) else next(_find_providers(module), None)
    if name is None:
        return []
    requirements = (each for each in metadata.requires(name) or [] if "extra ==" not in each)
    required = {normalize_name(re.split(r"[^\w.-]", each)[0]) for each in requirements}
    backends = (each for backend in required & _BACKENDS for each in _list_distributions(backend))
    return [normalize_name(name), *backends]


def _find_providers(module: str) -> Iterator[str]:
    # `metadata.packages_distributions` parses every line, which takes 20 times as long.
    for distribution, record in _read_records():
        if f"\n{module}/__init__.py," in record or f"\n{module}.py," in record:
            yield distribution.name


@cache
def _read_records() -> list[tuple[metadata.Distribution, str]]:
    return [(each, f"\n{each.read_text('RECORD')}") for each in metadata.distributions()]
