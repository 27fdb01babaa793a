"""Each language's spaCy pipeline, as a tagger and as a sentence segmenter."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import batched
from typing import Any

import spacy

from conceptlab.languages.english.tagger import EnglishTagger
from conceptlab.languages.registry import ENGLISH
from conceptlab.languages.resources import get_tagger_directory

BATCH_CHARACTERS = 50_000
MIN_CHARACTERS_PER_PROCESS = 500_000  # about as long to tag as a process takes to start
_reused_documents: ContextVar[dict[tuple[str, str], Any] | None] = ContextVar(
    "reused_documents", default=None
)


@cache
def load_tagger(language: str) -> Any:
    return spacy.load(get_tagger_directory(language), exclude=["parser", "ner"])


@cache
def load_segmenter(language: str) -> Any:
    pipeline = spacy.load(get_tagger_directory(language), exclude=["parser", "ner"])
    pipeline.enable_pipe("senter")
    pipeline.select_pipes(enable=["senter"])
    pipeline.max_length = sys.maxsize  # the limit protects the parser's and the NER's memory
    return pipeline


@cache
def _load_english_tagger() -> EnglishTagger:
    return EnglishTagger(load_tagger(ENGLISH))


@contextmanager
def reuse_documents() -> Iterator[None]:
    """Within this block, `tag_texts` tags each text once."""
    documents = _reused_documents.get()
    with _reused_documents.set({} if documents is None else documents):
        yield


def tag_texts(
    texts: Sequence[str], language: str, process_count: int = 1
) -> Iterator[tuple[str, Any]]:
    """Yield each text with its tagged document. English tokens may have no `morph`."""
    if (documents := _reused_documents.get()) is None:
        yield from zip(texts, _iter_documents(texts, language, process_count), strict=True)
        return
    missing = [text for text in dict.fromkeys(texts) if (language, text) not in documents]
    for text, document in zip(
        missing, _iter_documents(missing, language, process_count), strict=True
    ):
        document.tensor = None  # most of a document's memory
        documents[language, text] = document
    yield from ((text, documents[language, text]) for text in texts)


def _iter_documents(texts: Sequence[str], language: str, process_count: int) -> Iterator[Any]:
    """Tag in batches whose memory is bounded."""
    if not texts:
        return
    batch_size = max(1, min(256, BATCH_CHARACTERS // max(1, *map(len, texts))))
    process_count = max(1, min(process_count, sum(map(len, texts)) // MIN_CHARACTERS_PER_PROCESS))
    if language == ENGLISH and process_count == 1:
        for batch in batched(texts, batch_size, strict=False):
            yield from _load_english_tagger().tag_batch(batch)
    else:
        yield from load_tagger(language).pipe(texts, batch_size=batch_size, n_process=process_count)
