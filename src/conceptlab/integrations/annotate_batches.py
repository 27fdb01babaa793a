"""From a batch of rows to the concept sets of each."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from pydantic import ValidationError

from conceptlab.concepts.language_support import check_source_language
from conceptlab.concepts.own_targets import merge_targets
from conceptlab.concepts.rejections import ATTRIBUTE, MISSING_ENTRY
from conceptlab.concepts.set_files import clean_span, load_entries
from conceptlab.concepts.targets import check_parts_of_speech, tag_targets
from conceptlab.concepts.thesaurus import load_thesaurus
from conceptlab.config.concepts import LlmSource, Sets
from conceptlab.errors import InputError
from conceptlab.files import hash_json
from conceptlab.integrations.annotate_rows import (
    COLUMN,
    Passage,
    iter_passages,
    select_text_columns,
)
from conceptlab.integrations.annotate_summary import OTHER_LANGUAGE, Summary
from conceptlab.integrations.concept_source import ConceptSource, SourceReference
from conceptlab.languages.column import assign_language
from conceptlab.languages.identification import matches_language
from conceptlab.languages.pipelines import reuse_documents
from conceptlab.languages.prose import (
    LocatedSentence,
    is_in_markup,
    iter_sentences,
    list_code_blocks,
)
from conceptlab.languages.registry import ENGLISH

BATCH_SIZE = 256
# A failing source stops a long run once it has had this many targets.
MIN_CHECKED_TARGETS = 2000
Concept = dict[str, Any]


class _Occurrence(NamedTuple):
    row_index: int
    passage: Passage
    sentence: LocatedSentence

    def get_offset(self, index: int) -> int:
        """Return the offset in `passage.text` of `sentence.text[index]`; negative in a prompt."""
        return self.sentence.offsets[index] - len(self.passage.context)


@dataclass
class Annotator:
    source: ConceptSource
    sets: Sets
    language: str
    text_column: str | None
    _total: Summary = field(default_factory=Summary)

    def list_input_columns(self, column_names: Collection[str]) -> list[str]:
        has_sets = self.source.imitates_given_sets and COLUMN in column_names
        return [*select_text_columns(column_names, self.text_column), *[COLUMN] * has_sets]

    def annotate_batch(self, batch: Mapping[str, Any]) -> tuple[list[list[Concept]], Summary]:
        """Return each row's concepts. `batch` maps column names to lists of cells."""
        columns = {name: batch[name] for name in self.list_input_columns(batch.keys())}
        given_sets = columns.pop(COLUMN, None)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        summary = Summary(row_count=len(rows))
        occurrences = [*self._iter_occurrences(rows, summary)]
        sentences = [*dict.fromkeys(each.sentence.text for each in occurrences)]
        summary.sentence_count = len(sentences)
        with reuse_documents():
            if given_sets is None:
                targets = self._find_targets(sentences, summary)
            else:
                targets = self._recover_targets(sentences, occurrences, given_sets)
            sets = self._build_sets(targets, sentences, summary)
        concepts: list[list[Concept]] = [[] for _ in rows]
        for occurrence in occurrences:
            concepts[occurrence.row_index] += _locate_sets(occurrence, sets)
        summary.set_count = sum(map(len, concepts))
        self._total.add(summary)
        if self._total.target_count >= MIN_CHECKED_TARGETS:
            self._total.check_failures(self.sets.max_failed_share)
        return concepts, summary

    def _iter_occurrences(
        self, rows: Sequence[Mapping[str, Any]], summary: Summary
    ) -> Iterator[_Occurrence]:
        for row_index, row in enumerate(rows):
            for passage in iter_passages(row):
                for block in list_code_blocks(passage.text):
                    summary.rejections.add("text", "a fenced code block", block[:40])
                for sentence in iter_sentences(passage.context + passage.text, self.language):
                    yield _Occurrence(row_index, passage, sentence)

    def _find_targets(self, sentences: Sequence[str], summary: Summary) -> pd.DataFrame:
        rejections, source, matching = summary.rejections, self.source, []
        for sentence in sentences:
            if matches_language(sentence, self.language):
                matching.append(sentence)
            else:
                rejections.add("text", OTHER_LANGUAGE, sentence[:80])
        targets = tag_targets(matching, self.sets.parts_of_speech, self.language)
        if source.entry.kind == "thesaurus":
            targets = merge_targets(targets, sentences, [load_thesaurus(source.settings["path"])])
            # A term that this batch lacks may be in another.
            records = targets.attrs.pop(ATTRIBUTE)
            rejections.add_records(each for each in records if each["item"] != "entry")
        entries = load_entries(source.settings["path"]) if source.entry.kind == "file" else None
        is_kept = []
        for sentence, start, end in zip(targets.sentence, targets.start, targets.end, strict=True):
            cause = ""
            if is_in_markup(sentence, start):
                cause = "it is in inline code or a tag"
            elif entries is not None and clean_span(sentence, start, end) not in entries:
                cause = MISSING_ENTRY
            if cause:
                rejections.add("target", cause, sentence[start:end])
            is_kept.append(not cause)
        return targets.loc[is_kept].reset_index(drop=True)

    def _recover_targets(
        self,
        sentences: Sequence[str],
        occurrences: Sequence[_Occurrence],
        given_sets: Sequence[Sequence[Concept]],
    ) -> pd.DataFrame:
        """Return the table of sets from which `given_sets` was made."""
        tagged = tag_targets(sentences, ("NOUN", "VERB", "ADJ"), self.language)
        analyses = {row[:3]: row[4:] for row in tagged.itertuples(index=False, name=None)}
        concepts = {
            (row_index, each["field"], each["message"], each["start"]): each
            for row_index, row in enumerate(given_sets)
            for each in row or ()
        }
        rows = {}
        for occurrence in occurrences:
            row_index, passage, (sentence, offsets) = occurrence
            for start in range(len(sentence)):
                key = row_index, passage.field, passage.message, occurrence.get_offset(start)
                if concept := concepts.pop(key, None):
                    end = bisect_left(offsets, concept["end"] + len(passage.context))
                    span, word = (sentence, start, end), sentence[start:end]
                    analysis = analyses.get(span, (word, "NOUN"))
                    weights = concept["weights"] or None
                    rows[span] = (*span, word, *analysis, concept["members"], weights)
        if concepts:
            raise InputError(
                f"The column {COLUMN!r} has the target {next(iter(concepts.values()))}, which is "
                "in no sentence of its row. If the texts were changed, annotate them again."
            )
        names = [*tagged.columns, "members", "weights"]
        return pd.DataFrame([*rows.values()], columns=names, dtype=object).astype(tagged.dtypes)

    def _build_sets(
        self, targets: pd.DataFrame, sentences: Sequence[str], summary: Summary
    ) -> dict[str, list[tuple[Any, ...]]]:
        """Return each sentence's (start, end, members, weights)."""
        sets = defaultdict(list)
        summary.target_count = len(targets)
        if len(targets):
            # Each batch has its own saved replies, so that none reads those of all others.
            cache_name = f"batches/{hash_json(sentences)}"
            settings = self.sets.model_copy(update={"max_failed_share": 1})  # checked in total
            targets = assign_language(targets, self.language)
            table = self.source.build_sets(targets, settings, cache_name)
            summary.rejections.add_records(table.attrs.pop(ATTRIBUTE))
            names = ("sentence", "start", "end", "members", "weights")
            for sentence, *row in zip(*(table[name].tolist() for name in names), strict=True):
                sets[sentence].append(tuple(row))
        return sets


def create_annotator(
    source: SourceReference,
    /,
    *,
    text_column: str | None = None,
    parts_of_speech: Collection[str] = ("NOUN",),
    max_members: int = 8,
    max_failed_share: float = Sets().max_failed_share,
    language: str | None = None,
    **options: Any,
) -> Annotator:
    """Validate the options of `conceptlab.annotate`. This loads no model."""
    names = [parts_of_speech] if isinstance(parts_of_speech, str) else sorted({*parts_of_speech})
    check_parts_of_speech(names)
    limits = {"max_members": max_members, "max_failed_share": max_failed_share}
    try:
        sets = Sets.model_validate({"parts_of_speech": names, **limits})
        concept_source = ConceptSource(source, language, options)
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise InputError(f"The options are not valid. {' '.join(causes)}") from None
    check_source_language(concept_source.entry, language or ENGLISH)
    return Annotator(concept_source, sets, language or ENGLISH, text_column)


def uses_vllm(annotator: Annotator) -> bool:
    entry = annotator.source.entry
    return isinstance(entry, LlmSource) and entry.backend == "vllm"


def _locate_sets(
    occurrence: _Occurrence, sets: Mapping[str, Sequence[tuple[Any, ...]]]
) -> Iterator[Concept]:
    passage = occurrence.passage
    for first, last, members, weights in sets.get(occurrence.sentence.text, ()):
        start, end = occurrence.get_offset(first), occurrence.get_offset(last)
        if members is not None and start >= 0:
            yield {
                "field": passage.field,
                "message": passage.message,
                "start": start,
                "end": end,
                "members": [passage.text[start:end], *map(str, members[1:])],
                "weights": weights or [],
            }
