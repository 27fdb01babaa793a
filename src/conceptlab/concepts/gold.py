"""Judging a source's sets against substitutes that people accepted."""

import ast
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlab.concepts.set_files import parse_items, parse_target_span
from conceptlab.concepts.sets import build_slots
from conceptlab.config.evidence import Gold
from conceptlab.data.table_reader import iter_rows
from conceptlab.data.text import normalize_label
from conceptlab.errors import InputError
from conceptlab.languages.column import assign_language, get_table_language
from conceptlab.languages.grammar import lemmatize_phrase
from conceptlab.languages.registry import ENGLISH


def read_gold(
    path: Path, gold: Gold, parts_of_speech: Iterable[str], language: str = ENGLISH
) -> pd.DataFrame:
    """Return the targets of `path`, with their accepted substitutes in the column `gold`."""
    table = assign_language(_read_targets(path, gold, parts_of_speech), language)
    accepted = [
        [w for w, share in each.items() if share >= gold.min_share] for each in table.shares
    ]
    return table.drop(columns="shares").assign(gold=accepted)


def read_rated_substitutes(
    path: Path, parts_of_speech: Iterable[str], language: str = ENGLISH
) -> pd.DataFrame:
    """Return the targets whose one-word `candidates`, inflected to fit, differ in `weights`."""
    table, rows = assign_language(_read_targets(path, Gold(path=""), parts_of_speech), language), []
    for target, slot in zip(table.itertuples(), build_slots(table), strict=True):
        by_share = sorted(target.shares.items(), key=lambda item: item[1])
        weights = {slot.inflect_candidate(word) or " ": share for word, share in by_share}
        candidates = sorted(word for word in weights if " " not in word)
        if len({weights[word] for word in candidates}) > 1:
            rows.append(
                (target.sentence, target.start, candidates, [*map(weights.get, candidates)])
            )
    if not rows:
        raise InputError(
            f"{path}: no target has two one-word substitutes with different shares. `substitutes` "
            "must map each candidate to the share of people who accepted it."
        )
    targets = pd.DataFrame(rows, columns=["sentence", "start", "candidates", "weights"])
    return targets.assign(group=targets.sentence.factorize()[0])


def _read_targets(path: Path, gold: Gold, parts_of_speech: Iterable[str]) -> pd.DataFrame:
    columns = [gold.text_column, "start", "end", "substitutes", *filter(None, [gold.pos_column])]
    rows = [
        (
            *parse_target_span(f"{path}, row {row_number}", text, start, end, clitics=True),
            normalize_label(str(pos[0])).upper() if pos else "NOUN",
            _parse_shares(path, row_number, substitutes),
        )
        for row_number, (text, start, end, substitutes, *pos) in iter_rows(path, columns)
    ]
    table = pd.DataFrame(rows, columns=["sentence", "start", "end", "pos", "shares"])
    table = table[table.pos.isin(parts_of_speech)]
    if table.empty:
        raise InputError(f"{path}: no row's part of speech is among {list(parts_of_speech)}.")
    return table


def _parse_shares(path: Path, row_number: int, cell: Any) -> dict[str, float]:
    with suppress(TypeError, ValueError, SyntaxError):
        if isinstance(cell, str) and cell.lstrip().startswith("{"):  # a mapping in a CSV cell
            cell = ast.literal_eval(cell.strip())
        if not isinstance(cell, dict):
            return dict.fromkeys(parse_items(cell), 1.0)
        # Parquet gives every row the keys of all rows, empty where they do not apply.
        shares = {word: float(share) for word, share in sorted(cell.items()) if share is not None}
        if all(0 <= share < math.inf for share in shares.values()):
            return shares
    raise InputError(f"{path}, row {row_number}: each substitute's share must be a number from 0.")


def compute_quality(sets: pd.DataFrame) -> dict[str, float | None]:
    """Return precision, recall and coverage over lemmas, micro-averaged over the targets."""
    true_positives = proposed = expected = covered = 0
    language = get_table_language(sets)
    for members, gold, pos in zip(sets.members, sets.gold, sets.pos, strict=True):
        predicted, baseline_value = (
            _lemmatize_all([] if members is None else members[1:], pos, language),
            _lemmatize_all(gold, pos, language),
        )
        true_positives += len(predicted & baseline_value)
        proposed += len(predicted)
        expected += len(baseline_value)
        covered += bool(predicted)
    return {
        "targets": len(sets),
        "precision": true_positives / proposed if proposed else None,
        "recall": true_positives / expected if expected else None,
        "coverage": covered / len(sets),
        "substitutes": proposed / len(sets),
    }


def _lemmatize_all(words: Iterable[str], pos: str, language: str) -> set[str]:
    return {lemmatize_phrase(word.strip("\"' "), pos, language) for word in words}
