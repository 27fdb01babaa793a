"""A classification task's rows: labelled, deduplicated and split without leaks."""

import json
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from conceptlab.config.data import SPLITS, Labelling, Split
from conceptlab.data.cells import clean_cell
from conceptlab.data.near_copies import NearCopyIndex
from conceptlab.data.overlaps import find_containing_rows, get_fingerprint, list_distinct_passages
from conceptlab.data.spool import TextSpool
from conceptlab.data.table_reader import iter_strings
from conceptlab.data.text import (
    hash_text,
    normalize_group_id,
    normalize_label,
    split_words,
)
from conceptlab.errors import InputError

MAX_TRAINING_ROWS = 100_000
# The maximum fraction of the training file that a held-out split takes.
MAX_HELD_OUT_FRACTION = {"test": 0.2, "validation": 0.1}
SHARED_WITH_HELD_OUT = "shares its text or group with a held-out row"
NEAR_COPY = "near-copy of a held-out row"
SHARED_SENTENCE = "shares a sentence with a held-out row"
OTHER_DATASET = "held out in another data set"
# A row in memory: hashes of its group, its words and its exact text, and two indices.
_FIELDS = ["group", "words", "text", "label", "spool_index"]


def prepare_task(
    task: Labelling,
    files: Mapping[Split, Sequence[Path]],
    sizes: Mapping[str, int],
    seed: int,
    scratch_directory: Path | None = None,
    excluded: Collection[str] = (),
) -> tuple[pd.DataFrame, int, dict[str, int]]:
    """Return the rows, the number of rows read, and the drop counts by cause.

    The columns are `texts` (one per input column), `label`, `group` and `split`. `sizes` caps the
    validation and test rows. No group, text or near-copy of a text is in two splits, and no
    training row has a sentence of a held-out row. `excluded` are the fingerprints of training rows
    to drop, from `find_dataset_overlaps`.
    """
    counts, held_out = Counter[str](), NearCopyIndex()
    parts: dict[Split, pd.DataFrame] = {}
    with TextSpool(scratch_directory) as spool:
        tables = {s: _read_rows(task, s, paths, seed, spool, counts) for s, paths in files.items()}
        row_count = counts.total() + sum(map(len, tables.values()))
        used = tables["train"].head(0)
        for split in reversed(SPLITS):
            pool = tables.get(split, tables["train"])
            leaks = pool.words.isin(used.words) | pool.group.isin(used.group)
            rows, size = pool[~leaks], sizes.get(split, MAX_TRAINING_ROWS)
            if split in tables:
                counts[SHARED_WITH_HELD_OUT] += int(leaks.sum())
            else:
                size = min(size, int(len(rows) * MAX_HELD_OUT_FRACTION[split]))
                # Each label keeps a group for training.
                rows = rows[~rows.group.isin(rows.drop_duplicates("label", keep="last").group)]
            if split == "train":
                passages = list_distinct_passages(iter_row_texts(pd.concat(parts.values())))
                held_out = NearCopyIndex(*passages)
            part, near_copy_count = _select_rows(rows, size, spool, held_out)
            overlap_count = near_copy_count
            if split == "train":
                part, drop_counts = _drop_overlaps(part, passages, excluded)
                counts.update(drop_counts)
                overlap_count += drop_counts.total()
            if len(part) != 1 or sizes.get(split) != 1:  # one row, as requested, has one label
                _check_split(task, split, part, files.get(split, files["train"]), overlap_count)
            parts[split] = part
            if split in tables:
                counts[NEAR_COPY] += near_copy_count
            else:
                tables["train"] = pool.drop(part.index)
            if split != "train":  # a file's rows count even if the sample leaves them out
                used = pd.concat([used, rows if split in tables else part[_FIELDS]])
                held_out.add(*map(" ".join, part.texts))
    table = pd.concat([parts[split].assign(split=split) for split in SPLITS], ignore_index=True)
    table["label"] = [task.labels[index] for index in table.label]
    table["group"] = [f"{group:016x}" for group in table.group]
    return table[["texts", "label", "group", "split"]], row_count, dict(+counts)


def find_dataset_overlaps(
    tables: Iterable[tuple[str, pd.DataFrame]],
    trained: Collection[str],
    scratch_directory: Path | None = None,
) -> dict[str, list[str]]:
    """Return, for each name in `trained`, the fingerprints of its training rows that overlap a
    held-out row of another of `tables`. These are names with the rows from `prepare_task`.
    """
    held_out, spool_indices, overlaps = dict[str, list[str]](), dict[str, list[int]](), {}
    with TextSpool(scratch_directory) as spool:
        for name, table in tables:
            is_training = table.split == "train"
            held_out[name] = list_distinct_passages(iter_row_texts(table[~is_training]))
            if name in trained:
                spool_indices[name] = [spool.append(" ".join(c)) for c in table.texts[is_training]]
        for name, indices in spool_indices.items():
            passages = {text for other in held_out if other != name for text in held_out[other]}
            near_copies = NearCopyIndex(*passages)
            containing = find_containing_rows(map(spool.read, indices), passages)
            overlaps[name] = sorted(
                get_fingerprint(text)
                for position, text in enumerate(map(spool.read, indices))
                if position in containing or text in near_copies
            )
    return overlaps


def iter_row_texts(rows: pd.DataFrame) -> Iterator[str]:
    """Yield the non-empty cells of each of `rows`, and the cells joined if there are several."""
    for cells in rows.texts:
        yield from filter(None, dict.fromkeys([*cells, " ".join(cells)]))


def _drop_overlaps(
    rows: pd.DataFrame, passages: Iterable[str], excluded: Collection[str]
) -> tuple[pd.DataFrame, Counter[str]]:
    """Return the training `rows` that remain, and the drop counts by cause."""
    positions = find_containing_rows(map(" ".join, rows.texts), passages)
    causes, fingerprints = dict.fromkeys(positions, SHARED_SENTENCE), set(excluded)
    for position, cells in enumerate(rows.texts if fingerprints else []):
        if get_fingerprint(" ".join(cells)) in fingerprints:
            causes.setdefault(position, OTHER_DATASET)
    return rows.drop(rows.index[[*causes]]), Counter(causes.values())


def _select_rows(
    rows: pd.DataFrame, size: int, spool: TextSpool, held_out: NearCopyIndex
) -> tuple[pd.DataFrame, int]:
    """Return up to `size` rows, one of each label first, and the count of near-copies."""
    texts: dict[int, list[str]] = {}
    order = np.argsort(rows.label.duplicated().to_numpy(), kind="stable")
    near_copy_count = 0
    for position, spool_index in zip(order, rows.spool_index.to_numpy()[order], strict=True):
        if len(texts) == size or near_copy_count > MAX_TRAINING_ROWS:
            break
        cells = json.loads(spool.read(spool_index))
        if " ".join(cells) in held_out:
            near_copy_count += 1
        else:
            texts[position] = cells
    positions = sorted(texts)
    return rows.iloc[positions].assign(texts=[texts[p] for p in positions]), near_copy_count


def _check_split(
    task: Labelling, split: Split, rows: pd.DataFrame, paths: Sequence[Path], overlap_count: int
) -> None:
    present = set(rows.label)
    if len(present) >= {"train": len(task.labels), "validation": 1, "test": 2}[split]:
        return
    missing = next(label for index, label in enumerate(task.labels) if index not in present)
    message = f"{paths[0]}: after the hold-out, the {split} split has "
    message += f"no row with the label {missing!r}." if present else "too few rows."
    if overlap_count:
        message += (
            f" {overlap_count} rows are near-copies of held-out rows, or share a sentence with "
            "one. If all rows share a template, remove it with `replace`."
        )
    if task.group_column:
        message += f" Each label needs rows in three or more groups of {task.group_column!r}."
    raise InputError(f"{message} Add rows, or give each split a file.")


def _read_rows(
    task: Labelling,
    split: Split,
    paths: Sequence[Path],
    seed: int,
    spool: TextSpool,
    counts: Counter[str],
) -> pd.DataFrame:
    """Return the `_FIELDS` of the valid rows in seeded order, with each group's rows adjacent."""
    match_label, values, unknown = _build_label_matcher(task), array("q"), Counter[str]()
    label_indices = {label: index for index, label in enumerate(task.labels)}
    for value, *cells in (row for path in paths for row in _iter_cells(task, path)):
        texts = [clean_cell(cell, task) for cell in cells[: len(task.columns)]]
        if (label := match_label(value.strip().lower())) is None:
            unknown[value.strip()[:40] if len(unknown) < 1000 else ""] += 1
        elif not any(texts):
            counts["no text"] += 1
        else:
            text = "\n".join(texts).casefold()
            words = hash_text("".join(split_words(text)) or text, seed)
            name = normalize_group_id(cells[-1]) if task.group_column else ""
            group = hash_text(name, seed) if name else words
            spool_index = spool.append(json.dumps(texts))
            values.extend((group, words, hash_text(text, seed), label_indices[label], spool_index))
    frame = pd.DataFrame(np.asarray(values).reshape(-1, len(_FIELDS)), columns=_FIELDS)
    _check_label_values(task, split, paths[0], frame.label, unknown)
    counts["label outside the list"] += unknown.total()
    counts["duplicate"] += int(frame.text.duplicated().sum())
    # Of two copies that disagree, the first by label would favour one class.
    conflicting = frame.groupby("text").label.transform("nunique") > 1
    counts["same text under another label"] += frame.text[conflicting].nunique()
    return frame[~conflicting].sort_values(_FIELDS).drop_duplicates("text")


def _iter_cells(task: Labelling, path: Path) -> Iterator[Sequence[str]]:
    """Yield the label, the `columns` and, with `group_column`, the group of each row."""
    columns = [_find_label_column(task, path), *task.columns, *filter(None, [task.group_column])]
    return (cells for _, cells in iter_strings(path, columns))


def _find_label_column(task: Labelling, path: Path) -> str:
    """Return the first of the label column's names that `path` has, or else `label_column`."""
    for name in (
        [task.label_column, *task.label_column_aliases] if task.label_column_aliases else []
    ):
        with suppress(InputError):
            next(iter_strings(path, [name, *task.columns]))
            return name
    return task.label_column


def _check_label_values(
    task: Labelling, split: Split, path: Path, labels: pd.Series[int], unknown: Counter[str]
) -> None:
    """Raise if the file codes its labels otherwise than `task` does."""
    present, examples = set(labels.unique()), [value for value, _ in unknown.most_common(3)]
    missing = [label for index, label in enumerate(task.labels) if index not in present]
    remedy = f"Check `labels` and `values` against the column {task.label_column!r}."
    if unknown.total() > len(labels):
        raise InputError(
            f"{path}: most rows have a label outside {task.values or task.labels}, such as "
            f"{examples}. {remedy}"
        )
    if missing and (split == "train" or any(examples)):
        found = f", but some have {examples}" if any(examples) else ""
        raise InputError(f"{path}: no row has the label {missing[0]!r}{found}. {remedy}")


def _build_label_matcher(task: Labelling) -> Callable[[str], str | None]:
    """Return a function from a cell value to its label: an exact match, else a unique normalized
    one.
    """
    exact = {label.strip().lower(): label for label in task.labels}
    if task.values:
        exact |= {v.strip().lower(): n for v, n in zip(task.values, task.labels, strict=True)}

    loose = [(normalize_label(known), label) for known, label in exact.items()]

    @lru_cache(1000)
    def match_label(value: str) -> str | None:
        if value in exact:
            return exact[value]
        spelling = normalize_label(value)
        matches = {label for known, label in loose if known == spelling}
        return matches.pop() if len(matches) == 1 else None

    return match_label
