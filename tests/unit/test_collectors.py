import logging
import traceback

import pytest

from conceptlab.config.data import Collection
from conceptlab.data.collectors import arxiv
from conceptlab.data.collectors.page_cache import PageCache
from conceptlab.errors import InputError
from helpers.services import (
    ARXIV_RESULTS,
    AUTHOR,
    KEY,
    build_google_error,
    generate_words,
    render_atom_feed,
    serve_collection_api,
)

SIZES = {"arxiv": 1000, "nyt": 50, "youtube": 1000}


@pytest.fixture
def server(monkeypatch):
    for variable in ("NYT_API_KEY", "YOUTUBE_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    with serve_collection_api() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


@pytest.fixture
def collect(server, tmp_path, waits):
    def collect(service, directory="store", **options):
        options = {"documents": SIZES[service], "base_url": server.url, **options}
        return PageCache(
            Collection(service=service, **options), tmp_path / directory
        ).collect_documents()

    return collect


def test_arxiv_is_paged_from_the_day_after_the_cut_off_at_its_pace(collect, server, waits):
    documents = collect("arxiv", query="cat:cs.CL")
    assert [document.text for document in documents] == [*map(generate_words, range(ARXIV_RESULTS))]
    assert [request["start"] for request in server.requests] == ["0", "200", "400"]
    assert server.requests[0]["search_query"].startswith(
        "(cat:cs.CL) AND submittedDate:[202404190000 TO"
    )
    assert waits == [3, 3]
    assert server.requests[0]["accept"] == "application/atom+xml"


def test_the_archive_is_read_by_month_without_early_or_empty_abstracts(collect, server, waits):
    documents = collect("nyt")
    assert (len(documents), documents[0].published) == (50, "2024-04-19")
    assert not any(document.published.endswith("28") for document in documents)
    assert [request["path"][-11:] for request in server.requests] == [
        f"2024/{month}.json" for month in (4, 5, 6)
    ]
    assert [*filter(None, waits)] == [12, 12]


def test_youtube_skips_closed_videos_empty_pages_and_other_languages_and_hides_handles(
    collect, server
):
    assert [document.text for document in collect("youtube")] == [
        "@user this open video is the best (None).",
        "@user this long video is the best (None).",
        "@user this long video is the best (None+).",
    ]
    assert server.requests[0]["publishedAfter"] == "2024-04-19T00:00:00Z"
    assert KEY not in str(server.requests)


@pytest.mark.parametrize(
    ("service", "error"),
    [
        ("arxiv", (503, "")),
        ("arxiv", (406, "")),
        ("arxiv", "hang up"),
        ("arxiv", (200, render_atom_feed(0, 0))),
        ("nyt", (429, "")),
        ("nyt", (200, "<html>")),
        ("nyt", "hang up"),
        ("youtube", build_google_error(403, "rateLimitExceeded")),
        ("youtube", build_google_error(500, "backendError")),
    ],
)
def test_a_passing_fault_is_retried(collect, server, service, error):
    expected = collect(service, "undisturbed")
    second = len(server.requests) + 2
    server.error = lambda number: number == second and error
    assert collect(service) == expected


@pytest.mark.parametrize(
    ("service", "error", "message"),
    [
        ("arxiv", (200, render_atom_feed(0, 0)), "arXiv"),
        ("nyt", (429, ""), "limit of requests"),
        ("nyt", (401, ""), "refused NYT_API_KEY"),
        ("nyt", "hang up", "ConnectionError"),
        ("youtube", build_google_error(403, "quotaExceeded"), "quota"),
        ("youtube", "hang up", "YouTube"),
    ],
)
def test_a_stopped_collection_resumes_and_leaks_neither_key_nor_author(
    collect, server, tmp_path, caplog, service, error, message
):
    caplog.set_level(logging.DEBUG if service != "nyt" else logging.INFO)
    expected = collect(service, "undisturbed")
    whole = server.requests.copy()
    server.error = lambda number: number > len(whole) + 2 and error
    for _ in range(2):  # the second time, the fault meets the first request
        with pytest.raises(InputError, match=message) as stop:
            collect(service)
        assert KEY not in "".join(traceback.format_exception(stop.value)) + caplog.text
    server.error, server.requests = lambda number: None, []
    assert collect(service) == expected
    assert len(server.requests) == len(whole) - 2
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert KEY not in stored
    assert AUTHOR not in stored


@pytest.mark.parametrize("service", SIZES)
def test_a_finished_collection_needs_neither_server_nor_key(collect, server, monkeypatch, service):
    first, server.requests = collect(service), []
    monkeypatch.delenv("NYT_API_KEY")
    monkeypatch.delenv("YOUTUBE_API_KEY")
    assert collect(service) == first
    assert not server.requests


def test_arxiv_backs_off_over_minutes(collect, server, waits):
    server.error = lambda number: (429, "")
    with pytest.raises(InputError, match="429"):
        collect("arxiv")
    assert sum(waits) > 600


def test_arxiv_goes_on_in_a_new_date_window_at_the_servers_limit(collect, server, monkeypatch):
    monkeypatch.setattr(arxiv, "MAX_WINDOW_RESULTS", 300)
    assert len(collect("arxiv")) == ARXIV_RESULTS
    pages = [(request["start"], request["max_results"]) for request in server.requests]
    assert pages == [("0", "200"), ("200", "100"), ("0", "200")]


def test_a_format_1_arxiv_cursor_resumes(server, waits):
    pages = arxiv.fetch_pages(Collection(service="arxiv", base_url=server.url), 400)
    assert next(pages).documents[0].text == generate_words(400)
