"""Fresh corpora. Each service is a module with a `fetch_pages` function."""

import os
from typing import Any, NamedTuple

from conceptlab.errors import InputError

KEYS = {
    "nyt": ("NYT_API_KEY", "https://developer.nytimes.com"),
    "youtube": ("YOUTUBE_API_KEY", "https://developers.google.com/youtube/v3/getting-started"),
}
RESUME_HINT = "The collected pages are kept, and the next run resumes after them."


class TransientError(InputError):
    """A failed request that may succeed if it is repeated."""


class Document(NamedTuple):
    """Nothing about its author is kept."""

    id: str
    published: str
    text: str


class Page(NamedTuple):
    documents: list[Document]
    cursor: Any
    """Where the next page starts, as JSON can hold it; None after the last."""


def get_api_key(service: str) -> str:
    variable, url = KEYS[service]
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):  # else a library's error would quote it
        raise InputError(f"Set the environment variable {variable} to your key from {url}.")
    return key
