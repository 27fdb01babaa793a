"""Loopback stand-ins for arXiv, the New York Times and YouTube, after their documentation."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from helpers.texts import generate_sentences

KEY = "s3cret-key"
AUTHOR = "Author Name"
ARXIV_RESULTS = 450


def generate_words(number):
    return generate_sentences(1, number)[0]


def render_atom_feed(start, count, first=0):
    """Result n is published in minute n. `first` is the first result of the query."""
    entries = "".join(
        f"<entry><id>http://arxiv.org/abs/2404.{n:05d}v1</id><title>T</title>"
        f"<published>2024-04-19T{n // 60:02d}:{n % 60:02d}:00Z</published>"
        f"<summary>{generate_words(n)}</summary><author><name>{AUTHOR}</name></author></entry>"
        for n in range(first + start, min(first + start + count, ARXIV_RESULTS))
    )
    return (
        '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:o="http://a9.com/-/spec/opensearch/1.1/">'
        f"<o:totalResults>{ARXIV_RESULTS - first}</o:totalResults>{entries}</feed>"
    )


def build_google_error(status, reason, domain="global"):
    return status, {
        "error": {
            "code": status,
            "message": "No.",
            "errors": [{"reason": reason, "domain": domain}],
        }
    }


def build_archive(year, month):
    articles = [
        {
            "_id": f"nyt://article/{month}-{day}",
            "abstract": "" if day == 28 else generate_words(month * 100 + day),
            "pub_date": f"{year}-{month:02d}-{day:02d}T18:00:00+0000",
            "byline": {"original": f"By {AUTHOR}"},
        }
        for day in range(1, 29)
    ]
    return {"response": {"docs": articles, "meta": {"hits": len(articles)}}}


def list_videos(token):
    pages = {
        None: (["open", "closed", "private"], "empty"),
        "empty": ([], "last"),
        "last": (["long"], None),
    }
    names, following = pages[token]
    items = [{"id": {"kind": "youtube#video", "videoId": name}} for name in names]
    return {"items": items, **({"nextPageToken": following} if following else {})}


def list_comments(video, token):
    def thread(day, text):
        comment = {
            "textDisplay": text,
            "publishedAt": f"{day}T01:00:00Z",
            "authorDisplayName": AUTHOR,
        }
        return {"snippet": {"topLevelComment": {"snippet": comment}}}

    if video == "closed":
        return build_google_error(403, "commentsDisabled")
    if video == "private":
        return build_google_error(403, "forbidden", "youtube.commentThread")
    items = [
        thread("2024-05-01", f"@some.one_1 this {video} video is the best ({token})."),
        thread("2024-05-01", "Das ist ein sehr gutes Video."),
        thread("2024-04-18", "Early."),
    ]
    return 200, {"items": items, **({"nextPageToken": f"{token}+"} if video == "long" else {})}


def build_response(path, query, headers):
    if path == "/api/query":
        hour, minute = map(int, re.search(r"\[\d{8}(\d\d)(\d\d)", query["search_query"]).groups())
        return 200, render_atom_feed(
            int(query["start"]), int(query["max_results"]), 60 * hour + minute
        )
    if path.startswith("/svc/archive/v1/"):
        if query.get("api-key") != KEY:
            return 401, {"fault": {"faultstring": "Invalid ApiKey"}}
        return 200, build_archive(*map(int, path.removesuffix(".json").split("/")[-2:]))
    if headers["X-goog-api-key"] != KEY:
        return build_google_error(400, "badRequest")
    if path == "/youtube/v3/search":
        return 200, list_videos(query.get("pageToken"))
    return list_comments(query["videoId"], query.get("pageToken"))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        self.server.requests.append(
            {"path": address.path, "accept": self.headers["Accept"], **query}
        )
        error = self.server.error(len(self.server.requests))
        if error == "hang up":
            return
        status, body = error or build_response(address.path, query, self.headers)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_collection_api():
    """`fault(n)` may give the n-th request another answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.error = [], lambda number: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def serve_chat_model(reply, is_reasoning=False):
    """Yield a loopback chat-completions server whose `reply` can be changed."""

    class ChatHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            choice = {"message": {"content": server.reply}, "finish_reason": "stop"}
            body = {"choices": [choice], "model": f"{request['model']}-2026"}
            rejected = {"max_tokens", "temperature"} & request.keys() if is_reasoning else None
            if rejected:
                body = {"error": {"message": "Unsupported.", "param": min(rejected)}}
            self.send_response(400 if rejected else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), ChatHandler) as server:
        server.reply, server.url = reply, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
