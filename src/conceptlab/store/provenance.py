"""A job's output files together with the record of how they were made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.store.digests import DigestCache
from conceptlab.store.migration import upgrade_format_1

FORMAT_VERSION = 2
PROVENANCE_SUFFIX = ".provenance.json"


def get_provenance_path(first_output: Path) -> Path:
    return first_output.with_suffix(PROVENANCE_SUFFIX)


class Provenance(BaseModel):
    """The record of a job. A stage's notes, and fields that no code reads, are extra fields."""

    model_config = ConfigDict(extra="allow", frozen=True)

    format_version: int
    key: str
    rule: str
    wildcards: dict[str, str]
    outputs: list[str]
    output_digests: dict[str, str | None]
    """None for a file that a result of format 1 has lost."""
    settings: dict[str, Any] = {}
    code: str = ""
    libraries: list[str] | None = None
    """The libraries in the key. None for a result of a release whose keys had none."""
    earlier_code: list[str] = []
    """The accepted code behind this result or its inputs."""
    dtype: str | None = None
    inputs: dict[str, str | None] = {}
    """SHA-256 by path: first of the upstream artifacts, then of the user's files."""
    file_digests: dict[str, list[str | None]] | None = None
    packages: dict[str, str] = {}
    finished: str = ""
    model: dict[str, Any] = {}
    result_version: int = 1
    seconds: float = 0
    model_seconds: float | None = None
    """The part of `seconds` after the model was loaded."""
    billions: float | None = None
    throughput: dict[str, Any] = {}
    statistics: dict[str, Any] = {}
    """Fields of `DataStatistics`."""
    diverged: str | None = None
    """The error of a job that diverged, and whose outputs are empty."""

    def to_record(self) -> dict[str, Any]:
        """Return the JSON object of a provenance file. It has only the fields that were given."""
        return self.model_dump(exclude_unset=True)


@dataclass(frozen=True)
class Result:
    """A view in a study's directory, or an entry of the store."""

    directory: Path
    provenance: Provenance

    @property
    def key(self) -> str:
        return self.provenance.key

    @property
    def first_output(self) -> Path:
        return self.directory / self.provenance.outputs[0]

    @property
    def is_from_earlier_release(self) -> bool:
        """Its key lacks file formats and libraries, so it equals no planned key."""
        return self.provenance.libraries is None

    @property
    def output_digests(self) -> dict[str, str | None]:
        return dict(self.provenance.output_digests)

    def is_intact(self, digests: DigestCache) -> bool:
        return all(
            digest and digests.get_digest(self.directory / name) == digest
            for name, digest in self.output_digests.items()
        )

    def has_inputs(self, inputs: Mapping[str, str | None], model_revision: str | None) -> bool:
        """Return whether it was made from this base model and from `inputs`: SHA-256 by path."""
        recorded = self.provenance.inputs
        return self.provenance.model.get("revision") == model_revision and all(
            recorded.get(path) == digest for path, digest in inputs.items()
        )


def read_result(provenance_path: Path, digests: DigestCache) -> Result | None:
    """Return the result at `provenance_path`, or None if that file is missing or corrupt."""
    try:
        record = read_json(provenance_path)
        version = record["format_version"]
        if version == 1 and "key" not in record:
            record = upgrade_format_1(record, provenance_path.parent, digests)
        if version <= FORMAT_VERSION:
            return Result(provenance_path.parent, Provenance.model_validate(record))
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None
    raise InputError(f"{provenance_path} has format_version={version}. Upgrade conceptlab.")


def merge_earlier_code(descriptions: Iterable[Iterable[str]]) -> list[str]:
    """Return several results' descriptions of accepted code, without repeats."""
    return sorted({text for each in descriptions for text in each})
