"""Finding the words that get concept sets."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import spacy

from conceptlab.concepts.own_targets import merge_targets
from conceptlab.concepts.resources import get_tagger_directory
from conceptlab.concepts.thesaurus import Thesaurus
from conceptlab.config.concepts import PartOfSpeech
from conceptlab.data.language import is_english
from conceptlab.errors import InputError, suggest_choices
from conceptlab.files import expand_path

COLUMNS = ["sentence", "start", "end", "word", "lemma", "pos"]
BATCH_CHARACTERS = 50_000
MIN_CHARACTERS_PER_PROCESS = 500_000  # about as long to tag as a process takes to start
_HYPHENATION = re.compile(r"[-\u2010\u2011]\w")


@cache
def _load_tagger() -> Any:
    return spacy.load(get_tagger_directory(), exclude=["parser", "ner"])


def _tag_texts(texts: Sequence[str], process_count: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield each text with its tagged document, in batches whose memory is bounded."""
    if texts:
        batch_size = max(1, min(256, BATCH_CHARACTERS // max(1, *map(len, texts))))
        useful_count = sum(map(len, texts)) // MIN_CHARACTERS_PER_PROCESS
        options = {"batch_size": batch_size, "n_process": max(1, min(process_count, useful_count))}
        yield from zip(texts, _load_tagger().pipe(texts, **options), strict=True)


def find_targets(
    sentences: Iterable[str],
    parts_of_speech: Collection[str] = ("NOUN",),
    process_count: int = 1,
    thesaurus: str | Path | None = None,
) -> pd.DataFrame:
    """Return one row per common noun, verb or adjective, with `sentence[start:end] == word`.

    A sentence that is not English has none. The terms of the file `thesaurus` are targets too.
    """
    if isinstance(sentences, str):
        raise TypeError("Pass a list of sentences, not one string.")
    check_parts_of_speech(parts_of_speech)
    sentences = [*sentences]
    rows = [
        (text, token.idx, token.idx + len(token), token.text, token.lemma_, token.pos_)
        for text, document in _tag_texts([*filter(is_english, sentences)], process_count)
        for token in document
        if token.pos_ in parts_of_speech and _is_word(text, token)
    ]
    # As objects, the rows of a sentence share one copy of it.
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    table = table.astype({"start": int, "end": int, "word": str, "lemma": str, "pos": str})
    if thesaurus is None:
        return table
    return merge_targets(table, sentences, [Thesaurus(expand_path(Path(thesaurus)))])


def check_parts_of_speech(names: Iterable[str]) -> None:
    known = get_args(PartOfSpeech)
    for name in names:
        if name not in known:
            raise InputError(
                f"{name!r} is no supported part of speech. {suggest_choices(name, known)}"
            )


def get_penn_tags(sentences: Iterable[str]) -> dict[tuple[str, int], str]:
    """Return the Penn Treebank tag of each (sentence, start)."""
    documents = _tag_texts([*dict.fromkeys(sentences)])
    return {(text, token.idx): token.tag_ for text, document in documents for token in document}


def _is_word(text: str, token: Any) -> bool:
    """Return whether `token` is a complete word, unlike the parts of "gonna" and "check-in"."""
    end = token.idx + len(token)
    before, after = text[max(0, token.idx - 2) : token.idx], text[end : end + 2]
    is_fragment = (
        (token.pos_ != "NOUN" and after[:1].isalpha())
        or _HYPHENATION.match(before[::-1])
        or _HYPHENATION.match(after)
    )
    return token.text.replace("-", "").isalpha() and not is_fragment
