"""The library versions in a job's key, from the environment that the job will run in."""

from functools import cache
from importlib import metadata
from pathlib import Path

from conceptlab.config.loading import read_yaml
from conceptlab.config.study import Study
from conceptlab.pipeline.environments import get_vllm_python
from conceptlab.pipeline.paths import PROJECT_DIRECTORY
from conceptlab.pipeline.stage import StageConfig
from conceptlab.store.libraries import get_minor_version, normalize_name, resolve_versions


def select_libraries(
    config: StageConfig, modules: frozenset[str], study: Study, uses_conda: bool
) -> dict[str, str]:
    """Return the minor versions that compute a job whose code imports the top-level `modules`."""
    if config.needs_network():  # a remote service determines the result
        return {}
    if getattr(config, "quantization", None) == "nf4":
        modules |= {"bitsandbytes"}  # transformers imports it on demand
    versions = _resolve_job_versions(modules - {"vllm"}, uses_conda)
    if not config.needs_vllm():
        return versions
    if study.compute.vllm_python:
        return versions | _read_vllm_version(get_vllm_python(study))
    return versions | {"vllm": _read_pinned_versions("vllm.yaml")["vllm"]}


@cache
def _resolve_job_versions(modules: frozenset[str], uses_conda: bool) -> dict[str, str]:
    pinned = _read_pinned_versions("conceptlab.yaml") if uses_conda else {}
    return {name: pinned.get(name, version) for name, version in resolve_versions(modules).items()}


@cache
def _read_vllm_version(python: Path) -> dict[str, str]:
    directories = [*map(str, python.absolute().parent.parent.glob("lib*/python*/site-packages"))]
    distribution = next(iter(metadata.distributions(name="vllm", path=directories)), None)
    return {"vllm": get_minor_version(distribution.version)} if distribution else {}


@cache
def _read_pinned_versions(file_name: str) -> dict[str, str]:
    requirements = read_yaml(PROJECT_DIRECTORY / "envs" / file_name)["dependencies"][-1]["pip"]
    pins = (requirement.partition("==") for requirement in requirements)
    return {normalize_name(name): get_minor_version(pin) for name, _, pin in pins if pin}
