"""`conceptlab.annotate`."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, Value

from conceptlab.errors import InputError
from conceptlab.files import hash_json
from conceptlab.integrations.annotate_batches import (
    BATCH_SIZE,
    Annotator,
    create_annotator,
    uses_vllm,
)
from conceptlab.integrations.annotate_fingerprint import compute_fingerprint
from conceptlab.integrations.annotate_rows import COLUMN, COLUMN_TYPE
from conceptlab.integrations.annotate_summary import Summary
from conceptlab.integrations.concept_source import SourceReference

log = logging.getLogger(__name__)
# It holds each batch's counts, so that they reach the caller from workers and from the cache.
_SUMMARY_COLUMN = "_concepts_summary"
RejectionHandler = Callable[[list[dict[str, Any]]], object]


def annotate(
    dataset: Any,
    source: SourceReference = "wordnet",
    *,
    num_proc: int | None = None,
    batch_size: int = BATCH_SIZE,
    load_from_cache_file: bool | None = None,
    on_rejected: RejectionHandler | None = None,
    **options: Any,
) -> Any:
    """Return `dataset` with the column `concepts`, which has each row's targets and their sets.

    - `dataset`: a `Dataset`, an `IterableDataset` or a dictionary of either, with the column
      `text`, the columns `prompt` and `completion`, or the column `messages`.
    - `source`: a source's name, a function, or a reference to one, as for `concept_sets`.
    - `num_proc`: the number of processes. An `IterableDataset` takes none.
    - `batch_size`: the number of rows whose targets the source gets in one call.
    - `load_from_cache_file`: as in `Dataset.map`. `False` annotates again.
    - `on_rejected`: gets the counts of what was dropped, for each split or each batch of a stream.
    - `options`: `max_members`, `language` and the source's settings, as for `concept_sets`;
      `parts_of_speech`, as for `find_targets`; `text_column`, for a column of another name; and
      `max_failed_share`, the fraction of the targets for which the source may have no answer.
    """
    is_dictionary = isinstance(dataset, DatasetDict | IterableDatasetDict)
    if not (is_dictionary or isinstance(dataset, Dataset | IterableDataset)):
        raise TypeError(
            f"`dataset` is a {type(dataset).__name__}; expected a Dataset, DatasetDict or "
            "IterableDataset. `datasets.Dataset.from_list` and `from_pandas` make one."
        )
    if batch_size < 1 or (num_proc is not None and num_proc < 1):
        raise InputError(f"{batch_size=} and {num_proc=}; expected positive integers.")
    annotator = create_annotator(source, **options)
    num_proc = None if num_proc == 1 else num_proc  # `map` would start one worker
    if num_proc and uses_vllm(annotator):
        raise InputError(f"{num_proc=}, but one vLLM engine takes the whole GPU. Omit `num_proc`.")
    splits = dict(dataset) if is_dictionary else {"": dataset}
    for split in splits.values():
        if split.column_names is not None:
            annotator.list_input_columns(split.column_names)
        if num_proc and isinstance(split, IterableDataset):
            raise InputError(
                f"{num_proc=}, but an IterableDataset is annotated by the process that reads it. "
                "Omit `num_proc`, and set the data loader's number of workers."
            )
    for name, split in splits.items():
        if isinstance(split, IterableDataset):
            splits[name] = _annotate_stream(split, annotator, batch_size, on_rejected)
        else:
            splits[name], summary = _annotate_table(
                split, annotator, batch_size, num_proc, load_from_cache_file
            )
            summary.check_failures(annotator.sets.max_failed_share)
            _report_summary(summary, annotator.language, on_rejected)
    return type(dataset)(splits) if is_dictionary else splits[""]


def _add_feature(features: Features) -> Features:
    return Features(features | Features.from_arrow_schema(pa.schema({COLUMN: COLUMN_TYPE})))


def _annotate_table(
    dataset: Dataset,
    annotator: Annotator,
    batch_size: int,
    num_proc: int | None,
    load_from_cache_file: bool | None,
) -> tuple[Dataset, Summary]:
    features, summary = _add_feature(dataset.features), Summary()
    if not len(dataset):  # `map` would return it unchanged
        return Dataset.from_dict({name: [] for name in features}, features), summary
    names = annotator.list_input_columns(dataset.column_names)
    fingerprint = compute_fingerprint(annotator, [batch_size, num_proc])
    result = dataset.with_format(None).map(
        partial(_annotate_columns, annotator, names),
        input_columns=names,
        batched=True,
        batch_size=batch_size,
        features=Features(features | {_SUMMARY_COLUMN: Value("string")}),
        num_proc=num_proc,
        load_from_cache_file=load_from_cache_file,
        new_fingerprint=hash_json([dataset._fingerprint, fingerprint]),
        desc="Annotating",
    )
    for chunk in result.data.column(_SUMMARY_COLUMN).chunks:
        for text in chunk.drop_null().to_pylist():
            summary.add(Summary.from_json(text))
    result = result.remove_columns(_SUMMARY_COLUMN)
    data_format = dataset.format
    result.set_format(
        data_format["type"],
        dataset._format_columns and [*dict.fromkeys([*data_format["columns"], COLUMN])],
        data_format["output_all_columns"],
        **data_format["format_kwargs"],
    )
    return result, summary


def _annotate_columns(
    annotator: Annotator, names: Sequence[str], *columns: list[Any]
) -> dict[str, list[Any]]:
    concepts, summary = annotator.annotate_batch(dict(zip(names, columns, strict=True)))
    return {COLUMN: concepts, _SUMMARY_COLUMN: [summary.to_json(), *[None] * (len(concepts) - 1)]}


def _annotate_stream(
    dataset: IterableDataset,
    annotator: Annotator,
    batch_size: int,
    on_rejected: RejectionHandler | None,
) -> IterableDataset:
    result = dataset.with_format(None).map(
        partial(_annotate_stream_batch, annotator, on_rejected),
        with_indices=True,
        batched=True,
        batch_size=batch_size,
        features=dataset.features and _add_feature(dataset.features),
    )
    format_type = dataset._formatting and dataset._formatting.format_type
    return result.with_format(format_type) if format_type else result


def _annotate_stream_batch(
    annotator: Annotator,
    on_rejected: RejectionHandler | None,
    batch: Mapping[str, list[Any]],
    indices: Sequence[int],
) -> dict[str, list[Any]]:
    concepts, summary = annotator.annotate_batch(batch)
    _report_summary(summary, annotator.language, on_rejected, may_warn=indices[0] == 0)
    return {COLUMN: concepts}


def _report_summary(
    summary: Summary, language: str, on_rejected: RejectionHandler | None, may_warn: bool = True
) -> None:
    if may_warn and (message := summary.describe_missing_sets(language)):
        warnings.warn(message, stacklevel=3)
    records = summary.rejections.list_records()
    for record in records:
        log.info("Dropped %(dropped)d of the kind %(item)r: %(cause)s", record)
    if on_rejected:
        on_rejected(records)
