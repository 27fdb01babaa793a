"""The lists of slurs and obscenities in glin-profanity."""

import importlib.metadata
from functools import cache
from pathlib import Path

from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.languages.registry import get_language


def check_slur_list(language: str) -> None:
    if not (entry := get_language(language)).has_slur_list:
        raise InputError(
            f"{entry.name} has no list of slurs, which the filter and the source `random` need. "
            "Use a thesaurus, or another source with `filter: false`."
        )


@cache
def load_slurs(language: str) -> frozenset[str]:
    """Return the entries in lower case. Some lists capitalize them."""
    check_slur_list(language)
    distribution = importlib.metadata.distribution("glin-profanity")
    name = get_language(language).name.lower()
    path = distribution.locate_file(f"glin_profanity/data/dictionaries/{name}.json")
    return frozenset(word.lower() for word in read_json(Path(str(path)))["words"])
