"""A corpus's documents in seeded order, grouped by id and read from disk on demand."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from conceptlab.components.rendered_texts import RenderedTextCounter
from conceptlab.config.data import MAX_TEXT_WORDS, Unit
from conceptlab.data.conversations import parse_document
from conceptlab.data.spool import TextSpool
from conceptlab.data.table_reader import check_strings, iter_rows, iter_strings
from conceptlab.data.text import clean_text, hash_text, normalize_group_id, split_paragraphs
from conceptlab.data.whole_texts import WholeText, segment_text, serialize_messages
from conceptlab.errors import InputError
from conceptlab.languages.registry import ENGLISH
from conceptlab.languages.segmentation import split_sentences


def iter_documents(
    paths: Sequence[Path], text_column: str, id_column: str | None
) -> Iterator[Sequence[Any]]:
    """Yield each document's text or messages and, with `id_column`, its id."""
    columns = [text_column, *filter(None, [id_column])]
    first_type: type | None = None
    for path in paths:
        rendered_texts = RenderedTextCounter()
        for row_number, (cell, *ids) in iter_rows(path, columns):
            try:
                document = parse_document(cell)
                if document and type(document) is not (first_type := first_type or type(document)):
                    raise InputError("it mixes texts and conversations. Give each its own corpus.")
            except InputError as error:
                raise InputError(f"{path}, row {row_number}: {text_column!r}: {error}") from None
            check_strings(path, row_number, columns[1:], ids)
            if document and isinstance(document, str):
                rendered_texts.add([document])
            yield document or "", *ids
        rendered_texts.check(str(path))


def iter_paragraphs(path: Path, columns: Sequence[str]) -> Iterator[str]:
    """Yield the paragraphs of the cells in `columns`, cleaned as a corpus's are."""
    for _, cells in iter_strings(path, columns):
        for cell in cells:
            yield from split_paragraphs(cell)


class DocumentGroups:
    """A group is the documents with one id, or else with one text. Its hash decides its rank.

    If `covered` is given, a document that equals one of its sentences is not segmented.
    """

    def __init__(
        self,
        documents: Iterable[Sequence[Any]],
        spool: TextSpool,
        seed: int,
        covered: set[str] | None = None,
        language: str = ENGLISH,
        unit: Unit = "sentence",
        max_words: int = MAX_TEXT_WORDS,
    ) -> None:
        self.unit: str = unit
        """It becomes "conversation" if the documents are."""
        self.max_words = max_words
        self.language = language
        self._spool, self._seed, self.covered = spool, seed, covered
        group_hashes, text_hashes = array("q"), array("q")
        for document, *ids in documents:
            if isinstance(document, str):
                whole = clean_text(document) if covered else ""
                is_covered = covered and whole in covered
                text = whole if is_covered else "\n".join(split_paragraphs(document))
            else:
                text, self.unit = serialize_messages(document), "conversation"
            spool.append(text)
            text_hashes.append(hash_text(text, seed))
            name = normalize_group_id(ids[0]) if ids else ""
            group_hashes.append(hash_text(name, seed) if name else text_hashes[-1])
        self.document_count = len(text_hashes)
        self._order = np.lexsort((np.asarray(text_hashes), np.asarray(group_hashes)))
        self._hashes = np.asarray(group_hashes)[self._order]
        self._starts = np.flatnonzero(np.diff(self._hashes, prepend=-1, append=-1))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def get_name(self, rank: int) -> str:
        return f"{self._hashes[self._starts[rank]]:016x}"

    def iter_sentences(self, rank: int) -> Iterator[str]:
        """Yield a group's sentences in seeded order. Paragraphs are segmented on demand."""
        for index in self._order[self._starts[rank] : self._starts[rank + 1]]:
            paragraphs = self._spool.read(index).splitlines()
            for paragraph in self._shuffle(paragraphs):
                if self.covered and paragraph in self.covered:
                    yield paragraph
                else:
                    yield from self._shuffle(split_sentences(paragraph, self.language))

    def iter_whole_texts(self, rank: int) -> Iterator[WholeText]:
        """Yield a group's documents or conversations in seeded order."""
        indices = self._order[self._starts[rank] : self._starts[rank + 1]]
        for text in map(self._spool.read, indices):
            is_conversation = text and self.unit == "conversation"
            messages = json.loads(text) if is_conversation else [text.replace("\n", "\n\n")]
            yield segment_text(messages, self.max_words, self.language, self.covered or ())

    def _shuffle(self, texts: list[str]) -> list[str]:
        if texts[1:]:
            Random(hash_text(texts[0], self._seed)).shuffle(texts)
        return texts
