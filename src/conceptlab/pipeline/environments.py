"""vLLM pins its own torch, so it runs in an environment of its own."""

import platform
import subprocess
import sys
import venv
from pathlib import Path

import yaml

from conceptlab.config.study import Study
from conceptlab.errors import InputError
from conceptlab.files import hash_json
from conceptlab.pipeline.paths import PROJECT_DIRECTORY


def uses_vllm(study: Study) -> bool:
    names = map(study.resolve_origin, [*study.scored_sources, *study.judged_sources])
    return "ncp" in study.parts and any(_is_vllm_source(study, name) for name in names)


def _is_vllm_source(study: Study, source: str) -> bool:
    return getattr(study.catalog.sources[source], "backend", None) == "vllm"


def get_vllm_python(study: Study) -> Path:
    if study.compute.vllm_python:
        return Path(study.compute.vllm_python).expanduser()
    name = f"vllm-{hash_json([sys.implementation.cache_tag, *_read_requirements()])[:8]}"
    return Path(study.results_dir).expanduser() / ".envs" / name / "bin" / "python"


def install_vllm(study: Study) -> None:
    """Make the environment of `envs/vllm.yaml` with pip, unless the user has named one."""
    python = get_vllm_python(study)
    marker = python.parents[1] / "finished"
    if study.compute.vllm_python or marker.exists():
        return
    print(f"Installing vLLM, about 9 GB, into {marker.parent}", file=sys.stderr)
    venv.create(marker.parent, with_pip=True, symlinks=True)
    if subprocess.run([python, "-m", "pip", "install", "-q", *_read_requirements()]).returncode:
        raise InputError(
            f"pip could not install vLLM for Python {platform.python_version()}. Use the Python "
            "of envs/vllm.yaml, or install vLLM yourself and set `compute.vllm_python`."
        )
    marker.touch()


def _read_requirements() -> list[str]:
    environment = yaml.safe_load((PROJECT_DIRECTORY / "envs" / "vllm.yaml").read_bytes())
    return list(environment["dependencies"][-1]["pip"])
