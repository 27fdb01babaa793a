"""A frozen request: everything that a job needs, fixed when the run was planned."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from conceptlab.files import hash_json, read_json, write_json

RUN_VARIABLE = "CONCEPTLAB_RUN"
OWNER_VARIABLE = "CONCEPTLAB_OWNER_PID"


@dataclass(frozen=True)
class JobRequest:
    rule: str
    wildcards: dict[str, str]
    key: str
    action: str
    """`restore` an entry; `run` unless it has appeared since; or `force` a run."""
    script: str
    settings: dict[str, Any]
    code: str
    source_files: list[Any]
    inputs: dict[str, list[str]]
    input_keys: dict[str, str]
    """The planned key of each upstream job, by its first output."""
    outputs: dict[str, list[str]]
    files: dict[str, list[str]]
    file_digests: dict[str, list[Any]]
    model_name: str | None
    model_files: dict[str, Any]
    """The digests of a local model's files, by path."""
    dtype: str | None
    """Set for a job that runs a model."""
    uses_gpu: bool
    process_count: int
    token_budget: int | None
    vllm_python: str | None
    """The interpreter of vLLM's environment, for a job that uses it."""
    is_online: bool
    is_isolated: bool
    """The job needs a process of its own."""
    study_directory: str
    point_directory: str
    """That of the job's sweep point, or else the study's. Provenance names inputs from here."""
    tracking: dict[str, Any]
    data_directory: str
    libraries: dict[str, str | None] = field(default_factory=dict)
    """The planned minor versions. None where the job's own environment decides."""

    @property
    def first_output(self) -> Path:
        return Path(next(iter(self.outputs.values()))[0])

    def write(self, run_directory: Path) -> None:
        write_json(
            get_request_path(run_directory, str(self.first_output)), asdict(self), sync=False
        )


def get_request_path(run_directory: Path, first_output: str) -> Path:
    return run_directory / f"{hash_json(str(Path(first_output)))}.json"


def read_request(path: Path) -> JobRequest:
    return JobRequest(**read_json(path))
