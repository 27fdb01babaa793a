"""Top-level comments on videos that were published after the cut-off."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import httplib2
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError

from conceptlab.config.data import Collection
from conceptlab.data.collectors import RESUME_HINT, Document, Page, get_api_key
from conceptlab.errors import InputError
from conceptlab.languages.identification import matches_language
from conceptlab.languages.registry import ENGLISH

QUERY = "review|tutorial|vlog|interview"
PAGES_PER_VIDEO = 2  # so that no video makes much of the corpus
RETRIES = 5
_HANDLE = re.compile(r"@+[\w.-]*\w")
# Error reasons that affect only one video.
_PER_VIDEO_ERRORS = {
    "commentsDisabled",
    "videoNotFound",
    "invalidPageToken",
    "processingFailure",
    "forbidden",
}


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
        self._api = build(
            "youtube",
            "v3",
            http=httplib2.Http(timeout=60),  # without one, it would look for cloud credentials
            static_discovery=True,
            client_options={"api_endpoint": collection.base_url},
        )

    def search_videos(self, token: str) -> tuple[list[str], str | None]:
        response = self._execute(
            self._api.search().list(
                part="id",
                type="video",
                q=self._collection.query or QUERY,
                publishedAfter=self._start,
                relevanceLanguage="en",
                maxResults=50,
                pageToken=token or None,
            )
        )
        videos = [item["id"].get("videoId") for item in response.get("items", [])]
        return list(filter(None, videos)), response.get("nextPageToken")

    def fetch_comments(self, video: str) -> list[Document]:
        comments, token = [], None
        for _ in range(PAGES_PER_VIDEO):
            request = self._api.commentThreads().list(
                part="snippet",
                videoId=video,
                textFormat="plainText",
                maxResults=100,
                pageToken=token,
            )
            response = self._execute(request, tolerated=_PER_VIDEO_ERRORS)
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

    def _execute(self, request: Any, tolerated: set[str] | None = None) -> Any:
        request.headers["X-goog-api-key"] = self._key  # the client logs addresses, but not headers
        try:
            return request.execute(num_retries=RETRIES)
        except HttpError as error:
            reasons = set(
                re.findall(r'"reason":\s*"(\w+)"', error.content.decode(errors="replace"))
            )
            if b"youtube.comment" not in error.content:  # else it is a private video's
                tolerated = (tolerated or set()) - {"forbidden"}
            if reasons & (tolerated or set()):
                return {}
            cause = f"HTTP {error.status_code}, {', '.join(sorted(reasons)) or 'no reason given'}"
            if "quotaExceeded" in reasons:
                cause = "the day's quota is used up until midnight, Pacific time"
        except (OSError, httplib2.HttpLib2Error) as error:
            cause = type(error).__name__
        raise InputError(f"The YouTube request failed ({cause}). {RESUME_HINT}")
