"""Finding the words that get concept sets."""

import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from conceptlab.concepts.own_targets import merge_targets
from conceptlab.concepts.thesaurus import Thesaurus
from conceptlab.config.concepts import PartOfSpeech
from conceptlab.errors import InputError, suggest_choices
from conceptlab.files import expand_path
from conceptlab.languages.column import assign_language
from conceptlab.languages.identification import describe_mismatch, matches_language
from conceptlab.languages.pipelines import tag_texts
from conceptlab.languages.registry import ENGLISH, get_language

COLUMNS = ["sentence", "start", "end", "word", "lemma", "pos"]
_HYPHENATION = re.compile(r"[-\u2010\u2011]\w")


def find_targets(
    sentences: Iterable[str],
    parts_of_speech: Collection[str] = ("NOUN",),
    process_count: int = 1,
    thesaurus: str | Path | None = None,
    language: str = ENGLISH,
) -> pd.DataFrame:
    """Return one row per common noun, verb or adjective, with `sentence[start:end] == word`.

    - `sentences`: strings of one sentence each.
    - `parts_of_speech`: any of `"NOUN"`, `"VERB"` and `"ADJ"`.
    - `process_count`: the most processes that tag.
    - `thesaurus`: a file whose terms are targets too.
    - `language`: a code such as `"de"`. A sentence in another language has no targets, and causes
      a warning.
    """
    if isinstance(sentences, str):
        raise TypeError("Pass a list of sentences, not one string.")
    check_parts_of_speech(parts_of_speech)
    get_language(language)
    sentences = [*sentences]
    matches = {text: matches_language(text, language) for text in sentences}
    if skipped := [text for text in sentences if not matches[text]]:
        message = describe_mismatch(skipped, len(sentences), language)
        warnings.warn(f"{message} The tagger finds no targets in them.", stacklevel=2)
    matching = [text for text in sentences if matches[text]]
    table = tag_targets(matching, parts_of_speech, language, process_count)
    if thesaurus is not None:
        table = merge_targets(table, sentences, [Thesaurus(expand_path(Path(thesaurus)))])
    return assign_language(table, language)


def tag_targets(
    sentences: Sequence[str],
    parts_of_speech: Collection[str],
    language: str,
    process_count: int = 1,
) -> pd.DataFrame:
    """Return the `COLUMNS` of each complete word that has one of `parts_of_speech`."""
    rows = [
        (text, token.idx, token.idx + len(token), token.text, token.lemma_, token.pos_)
        for text, document in tag_texts(sentences, language, process_count)
        for token in document
        if token.pos_ in parts_of_speech and _is_word(text, token)
    ]
    # As objects, the rows of a sentence share one copy of it.
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    return table.astype({"start": int, "end": int, "word": str, "lemma": str, "pos": str})


def check_parts_of_speech(names: Iterable[str]) -> None:
    known = get_args(PartOfSpeech)
    for name in names:
        if name not in known:
            raise InputError(
                f"{name!r} is no supported part of speech. {suggest_choices(name, known)}"
            )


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
