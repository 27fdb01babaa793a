"""A user's data set, checked, filtered and packed.

A prepared row holds its samples as JSON, so it has one schema for every format, and a packed row
is a longer list. Terms hold functions, so they are built after the data loader.
"""

import json
import logging
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from datasets import Dataset, Features, IterableDataset, List, Value

from conceptlab.errors import InputError
from conceptlab.integrations.annotate_rows import COLUMN, select_text_columns
from conceptlab.integrations.trainer_options import DataOptions
from conceptlab.integrations.trainer_rows import RowFormat
from conceptlab.modeling.encoded_text import EncodedText, TrainingSet
from conceptlab.modeling.samples import EncodingOptions, MessageTarget, Sample
from conceptlab.modeling.tokenization import Encoder

SAMPLES_COLUMN, COUNTS_COLUMN = "samples", "counts"
STREAM_SAMPLE_COUNT = 10_000
log = logging.getLogger(__name__)


class RowCounts(NamedTuple):
    kept: int = 0
    truncated: int = 0
    targets: int = 0


class LazyTrainingSet(TrainingSet):
    """Reads a prepared data set, or a stream's start, only if an objective asks for its texts."""

    def __init__(self, dataset: Any, tokenizer: Any, seed: int, options: EncodingOptions) -> None:
        super().__init__(Encoder(tokenizer), [], seed, options)
        self._dataset = dataset or []

    @cached_property
    def texts(self) -> tuple[EncodedText, ...]:
        count = STREAM_SAMPLE_COUNT if isinstance(self._dataset, IterableDataset) else None
        return self.encode_sentences(read_samples(self._dataset, count))


def create_encoding_options(tokenizer: Any, options: DataOptions) -> EncodingOptions:
    """As in `SFTTrainer`, a string ends with EOS, and has BOS only if the tokenizer adds it."""
    return EncodingOptions(
        completion_only=options.completion_only_loss is not False,
        assistant_only=options.assistant_only_loss,
        max_length=options.max_length,
        add_start_token=tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id,
        add_end_token=True,
    )


def collate_rows(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    return {SAMPLES_COLUMN: [sample for row in rows for sample in row[SAMPLES_COLUMN]]}


def parse_samples(texts: Iterable[str]) -> list[Sample]:
    samples = (Sample(*json.loads(text)) for text in texts)
    return [s._replace(targets=[MessageTarget(*each) for each in s.targets]) for s in samples]


def read_samples(dataset: Any, count: int | None) -> list[Sample]:
    """Return the first `count` samples of a prepared data set."""
    samples = (sample for row in dataset for sample in row[SAMPLES_COLUMN])
    return parse_samples(islice(samples, count))


def get_longest_tokens(texts: Sequence[EncodedText]) -> tuple[int, ...]:
    """Return the tokens of the sample that `texts` come from, up to its last scored one."""
    return max((text.span.tokens for text in texts), key=len, default=())


def pack_lengths(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Return the indices in each bin, by best-fit decreasing."""
    bins: list[list[int]] = []
    spaces: list[tuple[int, int]] = []  # each bin's free space and index, ascending
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        position = bisect_left(spaces, (lengths[index], 0))
        space, bin_index = spaces.pop(position) if position < len(spaces) else (capacity, len(bins))
        if bin_index == len(bins):
            bins.append([])
        bins[bin_index].append(index)
        insort(spaces, (space - lengths[index], bin_index))
    return bins


class DatasetPreparer:
    """`needs_concepts` is None for an objective that reads the sets if there are any."""

    def __init__(
        self, tokenizer: Any, options: DataOptions, args: Any, needs_concepts: bool | None
    ) -> None:
        self._tokenizer, self._options, self._needs_concepts = tokenizer, options, needs_concepts
        self._seed, self._length_column = args.seed, args.length_column_name
        self._features = Features(
            {
                SAMPLES_COLUMN: List(Value("string")),
                COUNTS_COLUMN: List(Value("int64")),
                self._length_column: Value("int64"),
            }
        )

    def is_prepared(self, dataset: Any) -> bool:
        return bool(getattr(dataset, "features", None) == self._features)

    def prepare_dataset(self, dataset: Any, name: str) -> Any:
        """`name` is "train_dataset" or "eval_dataset"."""
        if not isinstance(dataset, Dataset | IterableDataset):
            raise InputError(
                f"{name} is a {type(dataset).__name__}; expected a datasets.Dataset or "
                "IterableDataset. Select a split, or use `Dataset.from_list`."
            )
        if isinstance(dataset, Dataset) and dataset.format["type"] == "custom":
            raise InputError(f"{name} has a transform. Apply it with `map`, and then annotate.")
        dataset, options = dataset.with_format(None), self._options
        if (first_row := next(iter(dataset), None)) is None:
            raise InputError(f"{name} has no rows.")
        row_format = self._find_format(first_row, name)
        packs = options.packing
        if name == "eval_dataset" and options.eval_packing is not None:
            packs = options.eval_packing
        if options.shuffle_dataset and packs:
            dataset = dataset.shuffle(seed=self._seed)
        is_stream = isinstance(dataset, IterableDataset)
        prepare_batch = partial(self._prepare_batch, row_format, packs, name, is_stream)
        settings = {"batched": True, "remove_columns": [*first_row], "features": self._features}
        if not is_stream:
            settings |= {"num_proc": options.dataset_num_proc, "desc": f"Preparing {name}"}
        prepared = dataset.map(prepare_batch, **settings)
        if not is_stream:
            self._check_counts(prepared, len(dataset), name)
        return prepared.shuffle(seed=self._seed) if options.shuffle_dataset else prepared

    def _find_format(self, row: Mapping[str, Any], name: str) -> RowFormat:
        field = self._options.dataset_text_field
        try:
            columns = select_text_columns(row, None if field == "text" else field)
        except InputError:
            raise InputError(
                f"{name} has the columns {[*row]}; expected dataset_text_field={field!r}. Without "
                "that option, 'messages', or 'prompt' with 'completion', also serve."
            ) from None
        if self._needs_concepts and COLUMN not in row:
            raise InputError(
                f"{name} has no column {COLUMN!r}, which the objective reads. "
                "Add it with conceptlab.annotate."
            )
        if self._options.assistant_only_loss and isinstance(row[columns[0]], str):
            raise InputError(f"assistant_only_loss=True, but {name} has no conversations.")
        if self._options.completion_only_loss and len(columns) != 2:
            raise InputError(f"completion_only_loss=True, but {name} has no 'completion'.")
        uses_concepts = self._needs_concepts is not False and COLUMN in row
        return RowFormat(tuple(columns), self._tokenizer.eos_token or "", uses_concepts)

    def _prepare_batch(
        self,
        row_format: RowFormat,
        packs: bool,
        name: str,
        is_stream: bool,
        batch: Mapping[str, Sequence[Any]],
    ) -> dict[str, list[Any]]:
        rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        samples = [sample for row in rows if (sample := row_format.read_sample(row))]
        encoder, limit = Encoder(self._tokenizer), self._options.max_length
        strings = [
            "".join(map(str, s.messages))
            for s in samples
            if all(type(m) is str for m in s.messages)
        ]
        encoder.special_tokens.reject_rendered_texts(strings, name)
        options = create_encoding_options(self._tokenizer, self._options._replace(max_length=None))
        encoded = TrainingSet(encoder, [], options=options).encode_samples(samples)
        kept, lengths, counts = [], [], []
        for sample, texts in zip(samples, encoded, strict=True):
            length = len(get_longest_tokens(texts))
            if any(text.span.start < (limit or length) for text in texts):
                kept.append(json.dumps(sample))
                lengths.append(min(length, limit or length))
                target_count = sum(len(text.sentence.targets) for text in texts)
                counts.append(RowCounts(1, int(length > lengths[-1]), target_count))
        if is_stream:
            self._log_counts(name, len(rows), _sum_counts(counts))
        bins = pack_lengths(lengths, limit) if packs and limit else [[i] for i in range(len(kept))]
        return {
            SAMPLES_COLUMN: [[kept[i] for i in indices] for indices in bins],
            COUNTS_COLUMN: [[*_sum_counts(counts[i] for i in indices)] for indices in bins],
            self._length_column: [sum(lengths[i] for i in indices) for indices in bins],
        }

    def _check_counts(self, prepared: Dataset, row_count: int, name: str) -> None:
        counts = _sum_counts(prepared[COUNTS_COLUMN])
        self._log_counts(name, row_count, counts)
        if not counts.kept:
            raise InputError(
                f"No row of {name} has a token to score within "
                f"max_length={self._options.max_length}."
            )
        if self._needs_concepts and not counts.targets:
            raise InputError(f"{name} has no target in the text that the loss covers.")

    def _log_counts(self, name: str, row_count: int, counts: RowCounts) -> None:
        if counts.kept < row_count or counts.truncated:
            log.warning(
                "%s: of %d rows, %d were truncated to max_length=%s, and %d were dropped because "
                "they have no token to score within it.",
                *(name, row_count, counts.truncated, self._options.max_length),
                row_count - counts.kept,
            )


def _sum_counts(rows: Iterable[Sequence[int]]) -> RowCounts:
    return RowCounts(*map(sum, zip(*rows, strict=True)))
