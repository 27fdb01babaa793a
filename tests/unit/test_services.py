"""Chat servers and MLflow, against stand-ins that follow their documented behaviour."""

import json
import os
import sys
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock, patch
from uuid import uuid4

import pytest

from conceptlab.concepts.backends.openai_backend import load_generator
from conceptlab.concepts.served_model import (
    PROBE_WORDS,
    ModelChangedError,
    pin_served_model,
    verify_served_model,
)
from conceptlab.config.concepts import LlmSource
from conceptlab.config.tracking import Mlflow, Tracking
from conceptlab.errors import InputError
from conceptlab.files import write_json
from conceptlab.training.tracking import Tracker, check_mlflow, read_metrics

CHAT = [{"role": "user", "content": "Synonyms?"}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        status, body = self.server.respond(request)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def server():
    """A chat-completions server. `respond` maps a request to a status and a body."""
    with Server(("127.0.0.1", 0), Handler) as running:
        url = f"http://127.0.0.1:{running.server_port}/v1"
        running.source = LlmSource(backend="openai", base_url=url, model={"name": "served"})
        running.requests = []
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def build_completion(content, model="served", **fields):
    choice = {"message": {"content": content, **fields}, "finish_reason": "stop"}
    return 200, {"choices": [choice], "model": model}


def respond_as_ollama(request):
    return build_completion("x" * request.get("max_tokens", 1000))


def respond_as_mistral(request):
    if "max_completion_tokens" in request:
        return 422, {"detail": [{"type": "extra_forbidden"}]}
    reasoning = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    return build_completion([reasoning, {"type": "text", "text": "x" * request["max_tokens"]}])


def respond_as_openai(request, has_param=True):
    for name in sorted({"max_tokens", "temperature"} & request.keys()):
        error = {"message": f"Unsupported: '{name}'.", "param": name if has_param else None}
        return 400, {"error": error}
    return build_completion("x" * request["max_completion_tokens"])


@pytest.mark.parametrize(
    "respond",
    [
        respond_as_ollama,
        respond_as_mistral,
        respond_as_openai,
        lambda request: respond_as_openai(request, has_param=False),
    ],
)
def test_every_server_bounds_its_replies(server, respond):
    server.respond = respond
    generate = load_generator(server.source.model_copy(update={"max_new_tokens": 7}))
    assert [reply.text for reply in generate([CHAT] * 3)] == ["x" * 7] * 3
    server.requests.clear()
    generate([CHAT])
    assert len(server.requests) == 1


def test_a_limit_that_is_rejected_under_both_names_is_an_error(server):
    server.respond = lambda _: (400, {"error": {"message": "max_tokens is too large"}})
    with pytest.raises(InputError, match="max_tokens is too large"):
        load_generator(server.source)([CHAT])
    assert len(server.requests) == 2


def respond_after_reasoning(request, model):
    return build_completion(model if request["max_tokens"] > 500 else None)


@pytest.mark.parametrize(
    "respond",
    [
        pytest.param(lambda _, model: build_completion(model), id="greedy"),
        pytest.param(lambda _, model: build_completion(uuid4().hex, model), id="sampled"),
        pytest.param(lambda _, model: build_completion("", model), id="empty"),
        pytest.param(respond_after_reasoning, id="hidden reasoning"),
        pytest.param(lambda _, model: build_completion(None, reasoning=model), id="reasoning"),
        pytest.param(
            lambda _, model: build_completion("", reasoning_content=model * 999 + uuid4().hex),
            id="reasoning that diverges late",
        ),
        pytest.param(
            lambda _, model: build_completion(uuid4().hex if model == "b" else model),
            id="greedy, then sampled",
        ),
    ],
)
def test_a_served_model_is_recognized_and_a_swap_is_detected(tmp_path, server, respond):
    server.respond = lambda request: respond(request, "a")
    source = pin_served_model(server.source, tmp_path)
    verify_served_model(source, tmp_path)
    server.respond = lambda request: respond(request, "b")
    with pytest.raises(ModelChangedError):
        verify_served_model(source, tmp_path)
    assert pin_served_model(server.source, tmp_path).model.revision == "+served-1"
    server.respond = lambda request: respond(request, "a")
    verify_served_model(source, tmp_path)


@pytest.mark.parametrize(("changed_count", "revision"), [(2, "+served-1"), (3, "+served-2")])
def test_a_format_2_registry_keeps_its_revisions(tmp_path, server, changed_count, revision):
    server.respond = lambda _: build_completion("b")
    pin_served_model(server.source, tmp_path)
    (path,) = tmp_path.glob("*.json")
    replies = ["c"] * changed_count + ["b"] * (len(PROBE_WORDS) - changed_count)
    write_json(path, {"models": [["a"] * len(PROBE_WORDS), replies], "current": 0})
    assert pin_served_model(server.source, tmp_path).model.revision == revision


@contextmanager
def replace_modules(monkeypatch, modules):
    """Install stand-ins for `modules`, and restore the environment afterwards."""
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    with patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]
        yield


def test_an_unusable_mlflow_store_is_an_error_without_its_password(monkeypatch):
    uri = "postgresql://me:s3cret@host/db"
    mlflow = SimpleNamespace(MlflowClient=Mock(side_effect=[None, ValueError(f"Bad URI {uri}")]))
    with replace_modules(monkeypatch, {"mlflow": mlflow}):
        check_mlflow(Mlflow(uri="http://localhost:5000"))
        with pytest.raises(InputError, match=r"tracking\.mlflow\.uri`: Bad URI <uri>\. Give"):
            check_mlflow(Mlflow(uri=uri))


@pytest.mark.parametrize("training_error", [None, KeyError])
def test_an_mlflow_server_that_stops_does_not_change_the_outcome(
    tmp_path, monkeypatch, training_error
):
    @contextmanager
    def start_run(*_, **__):
        try:
            yield
        finally:
            raise ConnectionError

    mlflow = Mock(start_run=start_run)
    mlflow.MlflowClient().search_runs.return_value = []
    config = Tracking(tensorboard=False, mlflow={"uri": "unused"})
    tracker = Tracker(tmp_path, "name", "key", config)
    outcome = pytest.raises(training_error) if training_error else nullcontext()
    with replace_modules(monkeypatch, {"mlflow": mlflow}), outcome, tracker.open_run([], 1):
        attempt_count = 1 + int(os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"])
        assert attempt_count * int(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"]) <= 10
        tracker.write_rows([{"step": 1, "train_loss": 2.0}])
        if training_error:
            raise training_error
    mlflow.log_metrics.assert_called_once_with({"train_loss": 2.0}, 1)
    assert len(read_metrics(tmp_path)) == 1
