import json
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import NAN, cli, falling, lines, write
from markdown_it import MarkdownIt

from loss_doctor.live import webhook
from loss_doctor.live.webhook import Webhook


@pytest.fixture
def server(monkeypatch):
    """Gives its `answers` in turn, each a status and headers, and keeps the `posts`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            chat.posts.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            status, headers = chat.answers.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as chat:
        chat.posts, chat.url = [], f"http://127.0.0.1:{chat.server_port}/secret-path"
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        yield chat
        chat.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


def test_a_failure_is_posted_as_text_and_the_address_stays_secret(tmp_path, server):
    server.answers = [(404, {})]
    write(tmp_path, lines([*falling(50), *[NAN] * 10]), "<!here>.log")
    done = cli("watch", "<!here>.log", "--webhook", server.url)
    ((headers, body),) = server.posts
    assert (done.returncode, "not delivered (HTTP 404)" in done.stderr, "secret-path" in done.stderr) == (
        1,
        True,
        False,
    )
    assert "&lt;!here&gt;.log failed\nLoss became NaN at step 51" in body["text"]
    assert headers["User-Agent"].startswith("lossdoctor/")


@pytest.mark.parametrize(
    ("answers", "waits", "problem"),
    [
        ([(503, {}), (200, {})], [1], None),
        ([(500, {})] * 3, [1, 2], "HTTP 500"),
        ([(302, {"Location": "/elsewhere"})], [], "HTTP 302"),
        ([(429, {"Retry-After": "7"}), (429, {"Retry-After": "soon"}), (204, {})], [7, 2], None),
        ([(429, {"Retry-After": "1.5"}), (200, {})], [1.5], None),
        ([(413, {"Retry-After": "1"})], [], "HTTP 413"),
        ([(429, {"Retry-After": "3600"})], [], "HTTP 429"),
    ],
)
def test_retries_are_bounded_and_wait_as_asked(server, pauses, answers, waits, problem):
    server.answers = list(answers)
    assert (Webhook(server.url).post("failed"), pauses, server.answers) == (problem, waits, [])


def test_retry_after_may_be_a_date(server, pauses):
    server.answers = [(429, {"Retry-After": formatdate(time.time() + 50, usegmt=True)}), (200, {})]
    assert Webhook(server.url).post("failed") is None
    assert 2 < pauses[0] <= 50


def test_a_server_that_never_answers(monkeypatch, pauses):
    monkeypatch.setattr(webhook, "_SECONDS_TO_ANSWER", 0.1)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert Webhook(f"http://127.0.0.1:{mute.getsockname()[1]}").post("failed") == "TimeoutError"


@pytest.mark.parametrize(
    ("url", "keys"),
    [
        ("https://hooks.slack.com/services/T/B/x", {"text"}),
        ("https://hooks.slack.com/workflows/T/A/1/x", {"text"}),
        ("https://discord.com/api/webhooks/1/x?wait=true", {"content", "allowed_mentions"}),
        ("https://discord.com/api/webhooks/1/x/slack", {"text"}),
        ("https://team.webhook.office.com/webhookb2/a", {"type", "attachments"}),
        ("https://prod-1.westus.logic.azure.com:443/workflows/a/triggers/manual/paths/invoke", {"type", "attachments"}),
    ],
)
def test_each_service_gets_its_own_body(url, keys):
    body = Webhook(url).body("it failed " * 500)
    assert (set(body), "it failed" in json.dumps(body), len(body.get("content", "")) <= 2000) == (keys, True, True)


@pytest.mark.parametrize("url", ["https://chat.example/hooks/x", "https://discord.com/api/webhooks/1/x"])
def test_no_line_of_a_message_is_lost_to_its_fence(url):
    body = Webhook(url).body("run.log failed\nin `train`")
    (block,) = MarkdownIt().parse(body.get("text") or body["content"])
    assert (block.info, block.content) == ("", "run.log failed\nin `train`\n")


def test_it_goes_through_the_proxy(server, monkeypatch):
    server.answers = [(200, {})]
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "localhost")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert Webhook(f"http://127.0.0.1:{closed.getsockname()[1]}/x").post("failed") is None


def test_the_address_stays_out_of_the_callers_log(server, pauses, caplog):
    server.answers = [(503, {}), (200, {})]
    with caplog.at_level("DEBUG"), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert Webhook(server.url).post("failed") is None
        assert Webhook(f"http://127.0.0.1:{closed.getsockname()[1]}/secret-path").post("x") == "ConnectionRefusedError"
    assert (pauses, "secret-path" in caplog.text) == ([1, 1, 2], False)
