"""Top-level comments on videos that were published after the cut-off."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from conceptlab.config.data import Collection
from conceptlab.data.collectors import RESUME_HINT, Document, Page, TransientError, get_api_key
from conceptlab.errors import InputError
from conceptlab.languages.identification import matches_language
from conceptlab.languages.registry import ENGLISH

QUERY = "review|tutorial|vlog|interview"
PAGES_PER_VIDEO = 2  # so that no video makes much of the corpus
MAX_ATTEMPTS = 6
TIMEOUT_SECONDS = 60
_HANDLE = re.compile(r"@+[\w.-]*\w")
# Error reasons that affect only one video.
_PER_VIDEO_ERRORS = {
    "commentsDisabled",
    "videoNotFound",
    "invalidPageToken",
    "processingFailure",
    "forbidden",
}
_RATE_LIMIT_ERRORS = {"rateLimitExceeded", "userRateLimitExceeded"}


def fetch_pages(collection: Collection, cursor: dict[str, Any] | None) -> Iterator[Page]:
    """A page for each search, which costs a hundred times the quota, and for each video."""
    client = _Client(collection)
    videos, token = (cursor["videos"], cursor["token"]) if cursor else ([], "")
    while videos or token is not None:
        documents = []
        if videos:
            documents, videos = client.fetch_comments(videos[0]), videos[1:]
        else:
            videos, token = client.search_videos(token)
        yield Page(documents, {"videos": videos, "token": token})
    yield Page([], None)


class _Client:
    def __init__(self, collection: Collection) -> None:
        self._collection, self._key = collection, get_api_key("youtube")
        self._start = f"{collection.after + timedelta(days=1)}T00:00:00Z"
        self._url = (collection.base_url or "https://youtube.googleapis.com").rstrip("/")

    def search_videos(self, token: str) -> tuple[list[str], str | None]:
        parameters = {
            "part": "id",
            "type": "video",
            "q": self._collection.query or QUERY,
            "publishedAfter": self._start,
            "relevanceLanguage": "en",
            "maxResults": 50,
            "pageToken": token or None,
        }
        response = self._fetch_json("search", parameters, tolerated=set())
        videos = [item["id"].get("videoId") for item in response.get("items", [])]
        return list(filter(None, videos)), response.get("nextPageToken")

    def fetch_comments(self, video: str) -> list[Document]:
        comments, token = [], None
        for _ in range(PAGES_PER_VIDEO):
            parameters = {
                "part": "snippet",
                "videoId": video,
                "textFormat": "plainText",
                "maxResults": 100,
                "pageToken": token,
            }
            response = self._fetch_json("commentThreads", parameters, _PER_VIDEO_ERRORS)
            comments += [
                i["snippet"]["topLevelComment"]["snippet"] for i in response.get("items", [])
            ]
            if not (token := response.get("nextPageToken")):
                break
        documents = (
            Document(video, each["publishedAt"][:10], _HANDLE.sub("@user", each["textDisplay"]))
            for each in comments
            if each["publishedAt"][:10] >= self._start[:10]
        )
        # relevanceLanguage only ranks the videos.
        return [
            each for each in documents if matches_language(each.text.replace("@user", ""), ENGLISH)
        ]

    def _fetch_json(self, resource: str, parameters: dict[str, Any], tolerated: set[str]) -> Any:
        """Return the response, or an empty one after an error whose reason is in `tolerated`."""
        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=wait_random_exponential(2),
            reraise=True,
        )
        return retrying(self._request_json, resource, parameters, tolerated)

    def _request_json(self, resource: str, parameters: dict[str, Any], tolerated: set[str]) -> Any:
        try:
            response = requests.get(
                f"{self._url}/youtube/v3/{resource}",
                parameters,
                headers={"X-goog-api-key": self._key},  # URLs are logged, but headers are not
                timeout=TIMEOUT_SECONDS,
            )
            if response.ok:
                return response.json()
        except requests.RequestException as error:
            raise TransientError(_describe_failure(type(error).__name__)) from None
        status, reasons = response.status_code, {*re.findall(r'"reason":\s*"(\w+)"', response.text)}
        if "youtube.comment" not in response.text:  # the error domain of a private video
            tolerated = tolerated - {"forbidden"}
        if reasons & tolerated:
            return {}
        cause = f"HTTP {status}, {', '.join(sorted(reasons)) or 'no reason given'}"
        if "quotaExceeded" in reasons:
            cause = "the day's quota is used up until midnight, Pacific time"
        is_transient = status == 429 or status >= 500 or reasons & _RATE_LIMIT_ERRORS
        raise (TransientError if is_transient else InputError)(_describe_failure(cause))


def _describe_failure(cause: str) -> str:
    return f"The YouTube request failed ({cause}). {RESUME_HINT}"
