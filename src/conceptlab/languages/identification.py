"""Language identification."""

from functools import cache
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from conceptlab.languages.registry import ENGLISH, get_language

# A short sentence often looks a little more like another language than like its own.
MIN_RELATIVE_PROBABILITY = 0.1
MIN_WORDS = 3


@cache
def _load_identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def matches_language(text: str, language: str) -> bool:
    """Return whether `text` may be in `language`. One or two words are too few to tell."""
    if len(text.split()) < MIN_WORDS and (text.isascii() or language != ENGLISH):
        return True
    ranking = _load_identifier().rank(text.lower())
    probability = dict(ranking)[get_language(language).identifier_code or language]
    return bool(probability >= MIN_RELATIVE_PROBABILITY * ranking[0][1])


def describe_mismatch(texts: list[str], total_count: int, language: str) -> str:
    """Return a message about `texts`, the sentences that are not in `language`."""
    detected = _load_identifier().classify(texts[0].lower())[0]
    return (
        f"{len(texts)} of {total_count} sentences are not {get_language(language).name} "
        f"(language={language!r}). The first is identified as {detected!r}: {texts[0][:80]!r}."
    )
