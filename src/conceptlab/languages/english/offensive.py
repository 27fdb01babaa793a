"""Slurs and obscenities, by WordNet's usage labels and the word list of glin-profanity."""

import re
from functools import cache
from typing import Any

from conceptlab.languages.english import lexicon
from conceptlab.languages.registry import ENGLISH
from conceptlab.languages.slurs import load_slurs

_USAGE_LABELS = {"obscenity.n.02", "ethnic_slur.n.01", "disparagement.n.01"}
_GLOSS_LABEL = re.compile(
    r"\b(offensive|derogatory|disparaging|pejorative|obscene|vulgar|insulting)"
    r" (terms?|names?|slang|words?|references?|expressions?|epithets?)\b"
    r"|\((ethnic slur|offensive|derogatory|pejorative|vulgar)"
    r"|\b(considered|used) (offensive|derogatorily|disparagingly|pejoratively)"
)


@cache
def is_offensive_sense(synset: Any) -> bool:
    """Return whether WordNet labels `synset`, or the word list has two or more of its names."""
    names = [name.replace("_", " ") for name in synset.lemma_names()]
    return bool(
        _USAGE_LABELS.intersection(label.name() for label in synset.usage_domains())
        or _GLOSS_LABEL.search(synset.definition())
        or len(load_slurs(ENGLISH).intersection(names)) > 1
    )


@cache
def is_offensive(phrase: str, pos: str) -> bool:
    """Return whether the lower-case `phrase`, or a word of it, is listed or mainly offensive."""
    forms = {phrase, *re.split("[ -]", phrase)}
    forms |= {lexicon.lemmatize_phrase(form, pos) for form in forms}
    return any(form in load_slurs(ENGLISH) or _is_mainly_offensive(form, pos) for form in forms)


def _is_mainly_offensive(lemma: str, pos: str) -> bool:
    flags = [*map(is_offensive_sense, lexicon.get_senses(lemma, pos))]
    return bool(flags) and (flags[0] or 2 * sum(flags) >= len(flags))


def list_common_names(synset: Any) -> list[str]:
    names = [] if is_offensive_sense(synset) else synset.lemma_names()
    return [name for name in names if name.islower()]
