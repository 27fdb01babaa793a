"""A job's output files together with the record of how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.store.digests import DigestCache
from conceptlab.store.migration import upgrade_format_1

FORMAT_VERSION = 2
PROVENANCE_SUFFIX = ".provenance.json"


def get_provenance_path(first_output: Path) -> Path:
    return first_output.with_suffix(PROVENANCE_SUFFIX)


@dataclass(frozen=True)
class Result:
    """A view in a study's directory, or an entry of the store."""

    directory: Path
    provenance: dict[str, Any]

    @property
    def key(self) -> str:
        return str(self.provenance["key"])

    @property
    def first_output(self) -> Path:
        return self.directory / str(self.provenance["outputs"][0])

    @property
    def is_from_earlier_release(self) -> bool:
        """Its key lacks file formats and libraries, so it equals no planned key."""
        return "libraries" not in self.provenance

    @property
    def output_digests(self) -> dict[str, str]:
        return dict(self.provenance["output_digests"])

    def is_intact(self, digests: DigestCache) -> bool:
        return all(
            digest and digests.get_digest(self.directory / name) == digest
            for name, digest in self.output_digests.items()
        )

    def has_inputs(self, inputs: Mapping[str, str], model_revision: str | None) -> bool:
        """Return whether it was made from this base model and from `inputs`: SHA-256 by path."""
        recorded = self.provenance["inputs"]
        return self.provenance.get("model", {}).get("revision") == model_revision and all(
            recorded.get(path) == digest for path, digest in inputs.items()
        )


def read_result(provenance_path: Path, digests: DigestCache) -> Result | None:
    """Return the result at `provenance_path`, or None if that file is missing or corrupt."""
    try:
        provenance = read_json(provenance_path)
        version = provenance["format_version"]
        if version == 1 and "key" not in provenance:
            provenance = upgrade_format_1(provenance, provenance_path.parent, digests)
        is_newer = version > FORMAT_VERSION
        if not (is_newer or {"key", "outputs", "output_digests"} <= provenance.keys()):
            return None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise InputError(f"{provenance_path} has format_version={version}. Upgrade conceptlab.")
    return Result(provenance_path.parent, provenance)


def merge_earlier_code(records: list[dict[str, Any]]) -> list[str]:
    """Return the descriptions of accepted code in the provenance `records`, without repeats."""
    return sorted({text for record in records for text in record.get("earlier_code", [])})
