"""Each language's spaCy pipeline, as a tagger and as a sentence segmenter."""

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import spacy

from conceptlab.languages.resources import get_tagger_directory

BATCH_CHARACTERS = 50_000
MIN_CHARACTERS_PER_PROCESS = 500_000  # about as long to tag as a process takes to start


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


def tag_texts(
    texts: Sequence[str], language: str, process_count: int = 1
) -> Iterator[tuple[str, Any]]:
    """Yield each text with its tagged document, in batches whose memory is bounded."""
    if texts:
        batch_size = max(1, min(256, BATCH_CHARACTERS // max(1, *map(len, texts))))
        useful_count = sum(map(len, texts)) // MIN_CHARACTERS_PER_PROCESS
        options = {"batch_size": batch_size, "n_process": max(1, min(process_count, useful_count))}
        yield from zip(texts, load_tagger(language).pipe(texts, **options), strict=True)
