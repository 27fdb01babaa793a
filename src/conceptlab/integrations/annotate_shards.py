"""The Parquet shards of `conceptlab annotate`. Run as a module, this annotates one."""

import logging
import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from pydantic import BaseModel

from conceptlab.components.loading import locate_user_errors
from conceptlab.config.concepts import LlmSource, RerankSource
from conceptlab.errors import InputError
from conceptlab.files import (
    get_file_format,
    hash_file,
    hash_json,
    read_json,
    write_atomically,
    write_json,
)
from conceptlab.integrations.annotate_batches import BATCH_SIZE, create_annotator
from conceptlab.integrations.annotate_fingerprint import compute_fingerprint
from conceptlab.integrations.annotate_inputs import Extent, InputFiles
from conceptlab.integrations.annotate_rows import COLUMN, COLUMN_TYPE
from conceptlab.integrations.annotate_summary import Summary
from conceptlab.languages.resources import get_nltk_data_directory, get_tagger_directory
from conceptlab.progress import track_progress

STATE_DIRECTORY = ".annotate"
# A smaller shard would spend much of its time on start-up, and a larger one is costly to repeat.
MIN_SHARD_BYTES, MAX_SHARD_BYTES = 2 * 2**20, 32 * 2**20
PREFERRED_SHARD_COUNT = 64
_KEY_METADATA, _SUMMARY_METADATA = b"conceptlab.key", b"conceptlab.summary"


class ShardPlan(BaseModel):
    """Its file is the config of workflow/rules/annotate.smk."""

    output_directory: Path
    working_directory: Path
    source: str
    options: dict[str, Any]
    batch_size: int
    shard_size: int
    shard_count: int
    uses_model: bool
    is_cluster: bool = False
    fingerprint: str
    key: str
    """A hash of `fingerprint`, the input files and `shard_size`. Each shard stores it."""

    @property
    def path(self) -> Path:
        return self.output_directory / STATE_DIRECTORY / "plan.json"

    def get_output_path(self, index: int) -> Path:
        return self.output_directory / f"part-{index:05d}-of-{self.shard_count:05d}.parquet"

    def get_input_path(self, index: int) -> Path:
        return self.path.with_name("inputs") / f"{self.key}-{index:05d}.parquet"

    def get_log_path(self, index: int) -> Path:
        return self.path.with_name("logs") / f"{index:05d}.log"

    def list_pending_indices(self) -> list[int]:
        indices = range(self.shard_count)
        return [index for index in indices if _read_key(self.get_output_path(index)) != self.key]

    def list_foreign_shards(self) -> list[Path]:
        """Return the shards in `output_directory` that were made from other inputs or settings."""
        paths = sorted(self.output_directory.glob("part-*-of-*.parquet"))
        return [path for path in paths if _read_key(path) != self.key]

    def read_summary(self) -> Summary:
        total = Summary()
        for path in map(self.get_output_path, range(self.shard_count)):
            total.add(Summary.from_json(pq.read_metadata(path).metadata[_SUMMARY_METADATA]))
        return total


def _read_key(path: Path) -> str | None:
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        return (pq.read_metadata(path).metadata or {}).get(_KEY_METADATA, b"").decode()
    return None


def plan_shards(
    files: InputFiles,
    output_directory: Path,
    source: str,
    options: Mapping[str, Any],
    shard_size: int | None = None,
) -> tuple[ShardPlan, Extent]:
    """Validate `options` and `files`, and download what jobs need. This writes no shard."""
    options = {**options, "text_column": files.text_column}
    batch_size = options.pop("batch_size", BATCH_SIZE)
    if not (isinstance(batch_size, int) and batch_size > 0):
        raise InputError(f"{batch_size=}; expected a positive integer.")
    annotator = create_annotator(source, **options)
    extent = files.measure_extent()
    fingerprint = compute_fingerprint(annotator, batch_size)
    get_tagger_directory(annotator.language)
    get_nltk_data_directory()
    shard_size = shard_size or _select_shard_size(extent)
    contents = [(get_file_format(path), hash_file(path)) for path in files.paths]
    plan = ShardPlan(
        output_directory=output_directory.absolute(),
        working_directory=Path.cwd(),
        source=source,
        options=options,
        batch_size=batch_size,
        shard_size=shard_size,
        shard_count=math.ceil(extent.row_count / shard_size),
        uses_model=isinstance(entry := annotator.source.entry, RerankSource)
        or (isinstance(entry, LlmSource) and entry.backend != "openai"),
        fingerprint=fingerprint,
        key=hash_json([fingerprint, contents, extent.schema.names, shard_size]),
    )
    return plan, extent


def _select_shard_size(extent: Extent) -> int:
    """The size depends on the data alone, so that a run resumes on any machine."""
    size = min(max(extent.byte_count / PREFERRED_SHARD_COUNT, MIN_SHARD_BYTES), MAX_SHARD_BYTES)
    return math.ceil(extent.row_count / max(1, math.ceil(extent.byte_count / size)))


def write_job_inputs(plan: ShardPlan, files: InputFiles, schema: pa.Schema) -> None:
    """Write `plan` and the rows of each pending shard, and remove those of earlier runs."""
    for directory in (plan.get_input_path(0).parent, plan.get_log_path(0).parent):
        for path in directory.glob("*"):
            path.unlink(missing_ok=True)
    write_json(plan.path, plan.model_dump(mode="json"))
    pending = {*plan.list_pending_indices()}
    for index, table in enumerate(files.iter_shards(schema, plan.shard_size)):
        if index in pending:
            with write_atomically(plan.get_input_path(index)) as path:
                pq.write_table(table, path)


def annotate_shard(plan: ShardPlan, index: int) -> None:
    annotator, summary = create_annotator(plan.source, **plan.options), Summary()

    def verify_fingerprint() -> None:
        if compute_fingerprint(annotator, plan.batch_size) != plan.fingerprint:
            raise InputError(
                "The source's code, files, model or libraries have changed since the command "
                f"started, so shard {index} was not saved."
            )

    verify_fingerprint()
    table, chunks = pq.read_table(plan.get_input_path(index)), []
    # A `Dataset` decodes the messages that `datasets` has saved as JSON.
    texts = Dataset(
        table.select(annotator.list_input_columns(table.column_names)), fingerprint=plan.key
    )
    for start in track_progress(range(0, len(table), plan.batch_size), "batches"):
        batch = texts[start : start + plan.batch_size]
        concepts, batch_summary = annotator.annotate_batch(batch)
        chunks.append(pa.array(concepts, COLUMN_TYPE))
        summary.add(batch_summary)
    verify_fingerprint()
    table = table.select([name for name in table.column_names if name != COLUMN])
    table = table.append_column(COLUMN, pa.chunked_array(chunks))
    with (
        write_atomically(plan.get_output_path(index)) as path,
        pq.ParquetWriter(path, table.schema, compression="zstd") as writer,
    ):
        writer.write_table(table, row_group_size=4 * BATCH_SIZE)
        writer.add_key_value_metadata(
            {_KEY_METADATA: plan.key, _SUMMARY_METADATA: summary.to_json()}
        )
    plan.get_input_path(index).unlink(missing_ok=True)


def main(plan_path: str, index: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    plan = ShardPlan.model_validate(read_json(Path(plan_path)))
    os.chdir(plan.working_directory)  # `source` and `options` may have relative paths
    try:
        with locate_user_errors():
            annotate_shard(plan, int(index))
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
