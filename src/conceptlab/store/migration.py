"""Results of format 1, which have no key, dtype or output digests."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlab.files import hash_json
from conceptlab.store.digests import DigestCache

if TYPE_CHECKING:
    from conceptlab.store.provenance import Provenance

# A local model's revision was the hash of these files.
FORMAT_1_MODEL_FILES = ["*.json", "model*.safetensors", "*.txt", "*.jinja", "tokenizer.model"]


def upgrade_format_1(
    provenance: dict[str, Any], directory: Path, digests: DigestCache
) -> dict[str, Any]:
    """Add the fields of format 2. The key equals no planned key until the result is accepted."""
    outputs = {name: digests.get_digest(directory / name) for name in provenance["outputs"]}
    dtype = "bfloat16" if provenance["gpu"] else "float32"
    return provenance | {
        "key": f"format1-{hash_json([provenance, outputs])}",
        "dtype": dtype if "model" in provenance and "torch" in provenance["packages"] else None,
        "output_digests": outputs,
    }


def find_corrupt_keys(views: Iterable[tuple[Path, Provenance]]) -> Iterator[str]:
    """Yield the keys of format-1 results that differ from what a later job recorded as its input.

    `views` are provenance records, each with its directory relative to the study's.
    """
    old_views = [view for view in views if view[1].format_version == 1]
    outputs = {
        str(directory / name): (digest, provenance)
        for directory, provenance in old_views
        for name, digest in provenance.output_digests.items()
    }
    for _, consumer in old_views:
        for path in consumer.inputs.keys() & outputs.keys():
            digest, producer = outputs[path]
            if digest != consumer.inputs[path] and producer.finished <= consumer.finished:
                yield producer.key
