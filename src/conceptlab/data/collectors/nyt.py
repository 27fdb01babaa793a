"""Abstracts from the New York Times Archive API, a month at a time."""

import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from conceptlab.config.data import Collection
from conceptlab.data.collectors import RESUME_HINT, Document, Page, TransientError, get_api_key
from conceptlab.errors import InputError

SECONDS_BETWEEN_REQUESTS = 12  # five a minute
SECONDS_BEFORE_RETRY = 60
MAX_ATTEMPTS = 3


def fetch_pages(collection: Collection, cursor: str | None) -> Iterator[Page]:
    key, base = get_api_key("nyt"), collection.base_url or "https://api.nytimes.com"
    month = date.fromisoformat(cursor) if cursor else collection.after.replace(day=1)
    while month <= datetime.now(UTC).date():
        articles = _fetch_articles(f"{base}/svc/archive/v1/{month.year}/{month.month}.json", key)
        documents = [
            Document(article["_id"], str(day), article.get("abstract") or "")
            for article in articles
            if (day := _parse_date(article["pub_date"])) > collection.after
        ]
        month = (month + timedelta(days=31)).replace(day=1)
        yield Page(documents, str(month))
        time.sleep(SECONDS_BETWEEN_REQUESTS)
    yield Page([], None)


def _parse_date(timestamp: str) -> date:
    return datetime.fromisoformat(timestamp).astimezone(UTC).date()


def _fetch_articles(url: str, key: str) -> list[Any]:
    """Return the articles at `url`. Library errors contain the key, so none is propagated."""
    retrying = Retrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(MAX_ATTEMPTS),
        wait=wait_fixed(SECONDS_BEFORE_RETRY),
        reraise=True,
    )
    return retrying(_request_articles, url, key)


def _request_articles(url: str, key: str) -> list[Any]:
    is_transient = True
    try:
        response = requests.get(url, params={"api-key": key}, timeout=120)
        if response.ok:
            return list(response.json()["response"]["docs"] or [])
        status = response.status_code
        if status == 401:
            raise InputError("The New York Times refused NYT_API_KEY. Enable its Archive API.")
        cause, is_transient = f"HTTP {status}", status == 429 or status >= 500
        if status == 429:
            cause += ": the limit of requests for the minute or the day is reached"
    except (requests.RequestException, KeyError, TypeError) as error:
        cause = type(error).__name__
    error_type = TransientError if is_transient else InputError
    raise error_type(f"{url} returned no articles ({cause}). {RESUME_HINT}")
