"""Abstracts, oldest first, with arXiv's three seconds between requests."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from xml.etree import ElementTree

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from conceptlab import __version__
from conceptlab.config.data import Collection
from conceptlab.data.collectors import RESUME_HINT, Document, Page, TransientError
from conceptlab.errors import InputError

PAGE_SIZE = 200
MAX_WINDOW_RESULTS = 10_000  # the server gives no more for one query
SECONDS_BETWEEN_REQUESTS = 3
TIMEOUT_SECONDS = 120
# Seven attempts span about 16 minutes, since 406 and 429 can last for several.
FIRST_RETRY_SECONDS, MAX_ATTEMPTS = 15, 7
_HEADERS = {"Accept": "application/atom+xml", "User-Agent": f"conceptlab/{__version__}"}


def fetch_pages(collection: Collection, cursor: int | list[Any] | None) -> Iterator[Page]:
    """A cursor is an offset from the first day, or a later window's first minute and an offset."""
    first_day = collection.after + timedelta(days=1)
    start, offset = cursor if isinstance(cursor, list) else (f"{first_day:%Y%m%d}0000", cursor or 0)
    retrying = Retrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(MAX_ATTEMPTS),
        wait=wait_exponential(FIRST_RETRY_SECONDS),
        reraise=True,
    )
    while True:
        offset = min(offset, MAX_WINDOW_RESULTS - 1)
        entries, total = retrying(_request_entries, collection, start, offset)
        times = [datetime.fromisoformat(entry.findtext("{*}published", "")) for entry in entries]
        documents = [
            Document(
                entry.findtext("{*}id", "").partition("/abs/")[2],
                str(day),
                entry.findtext("{*}summary", "").strip(),
            )
            for entry, day in zip(entries, map(datetime.date, times), strict=True)
            if day >= first_day
        ]
        offset += len(entries)
        if offset >= MAX_WINDOW_RESULTS:
            start, offset = f"{times[-1]:%Y%m%d%H%M}", 0
        elif offset >= total:
            yield Page(documents, None)
            return
        yield Page(documents, [start, offset])
        time.sleep(SECONDS_BETWEEN_REQUESTS)


def _request_entries(
    collection: Collection, start: str, offset: int
) -> tuple[list[ElementTree.Element], int]:
    """Return a page's entries, and the number of results of its query."""
    window = f"submittedDate:[{start} TO {datetime.now(UTC):%Y%m%d%H%M}]"
    parameters: dict[str, Any] = {
        "search_query": f"({collection.query}) AND {window}" if collection.query else window,
        "sortBy": "submittedDate",
        "sortOrder": "ascending",
        "start": offset,
        "max_results": min(PAGE_SIZE, MAX_WINDOW_RESULTS - offset),
    }
    url = f"{collection.base_url or 'https://export.arxiv.org'}/api/query"
    try:
        response = requests.get(url, parameters, headers=_HEADERS, timeout=TIMEOUT_SECONDS)
        if response.status_code == 400:
            raise InputError(f"arXiv refused query={collection.query!r}. Check its syntax.")
        response.raise_for_status()
        feed = ElementTree.fromstring(response.content)
    except (requests.RequestException, ElementTree.ParseError) as error:
        raise TransientError(f"The arXiv request failed: {error}. {RESUME_HINT}") from None
    entries, total = feed.findall("{*}entry"), int(feed.findtext("{*}totalResults", "0"))
    if not entries and not 0 < total <= offset:  # the server sometimes sends an empty page
        raise TransientError(f"arXiv gave no result. Check `query` and `after`. {RESUME_HINT}")
    return entries, total
