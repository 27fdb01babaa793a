"""A corpus's documents in seeded order, grouped by id and read from disk on demand."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np

from conceptlab.data.spool import TextSpool
from conceptlab.data.table_reader import iter_strings
from conceptlab.data.text import clean_text, hash_text, normalize_group_id, split_paragraphs
from conceptlab.languages.registry import ENGLISH
from conceptlab.languages.segmentation import split_sentences


def iter_documents(
    paths: Sequence[Path], text_column: str, id_column: str | None
) -> Iterator[Sequence[str]]:
    """Yield each document's text and, with `id_column`, its id."""
    columns = [text_column, *filter(None, [id_column])]
    return (row for path in paths for _, row in iter_strings(path, columns))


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
        documents: Iterable[Sequence[str]],
        spool: TextSpool,
        seed: int,
        covered: set[str] | None = None,
        language: str = ENGLISH,
    ) -> None:
        self.language = language
        self._spool, self._seed, self.covered = spool, seed, covered
        group_hashes, text_hashes = array("q"), array("q")
        for document, *ids in documents:
            whole = clean_text(document) if covered else ""
            text = whole if covered and whole in covered else "\n".join(split_paragraphs(document))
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

    def _shuffle(self, texts: list[str]) -> list[str]:
        if texts[1:]:
            Random(hash_text(texts[0], self._seed)).shuffle(texts)
        return texts
