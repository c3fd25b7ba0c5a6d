"""Servers on this machine, and what the tests ask of lossdoctor about them."""

import http.client
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import pytest

from loss_doctor.pipeline import scan_paths
from loss_doctor.readers.base import ReadOptions
from loss_doctor.settings import Settings
from loss_doctor.sources import followed

SECRET = "dummy0secret0for0loopback0only0000000000"
REQUIRED = os.environ.get("LOSSDOCTOR_REQUIRE_SERVERS") == "1"


def needs(*packages):
    missing = [package for package in packages if not importlib.util.find_spec(package)]
    if missing:
        (pytest.fail if REQUIRED else pytest.skip)(f"needs {', '.join(missing)}; see .ci/servers")


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Answer(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: dict | None = None
    cut_at: int | None = None  # the connection drops after so many bytes


def as_json(document, status=200):
    return Answer(json.dumps(document).encode(), status, {"Content-Type": "application/json"})


class Server(ThreadingHTTPServer):
    """Answers with `answer(request)`, unless `fault(request, answer)` has a worse one. It keeps what it was asked."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.fault = answer, lambda request, answer: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def die(self):
        self.shutdown()
        self.socket.close()

    def __exit__(self, *error):
        self.die()

    def handle_error(self, request, address):
        """A client may hang up once it has seen a file's head."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def bytes_sent(self, name=""):
        return sum(size for path, size in self.sent if name in path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        answer = self.server.fault(request, answer) or answer
        self.server.sent.append((request.path, len(answer.body)))
        self.send_response(answer.status)
        for key, value in ({"Content-Length": len(answer.body)} | (answer.headers or {})).items():
            self.send_header(key, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.body[: answer.cut_at])

    do_POST = do_PUT = do_DELETE = do_PATCH = do_HEAD = do_GET

    def log_message(self, *words):
        pass


def files_in(root, ranges=True):
    """Answers as a file server with listings does."""

    def answer(request):
        path = urlsplit(request.path).path
        file = Path(root, unquote(path).lstrip("/"))
        if file.is_dir() and not path.endswith("/"):
            return Answer(status=301, headers={"Location": f"{path}/"})
        if file.is_dir():
            names = ["../", "?C=N;O=D", *(quote(one.name) + "/" * one.is_dir() for one in file.iterdir())]
            return Answer(
                "".join(f'<a href="{name}">x</a>' for name in names).encode(), 200, {"Content-Type": "text/html"}
            )
        if not file.exists():
            return Answer(status=404)
        content, headers = file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}
        if not (span := ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
            return Answer(content, 200, headers)
        if not (part := content[int(span[1]) : int(span[2] or len(content)) + 1]):
            return Answer(status=416)
        return Answer(
            part, 206, headers | {"Content-Range": f"bytes {span[1]}-{int(span[1]) + len(part) - 1}/{len(content)}"}
        )

    return answer


def relay_to(url):
    """Answers as the real server there does, so that a test can count its requests and break them."""

    def answer(request):
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as real:
            real.request(request.method, request.path, request.body, request.headers)
            response = real.getresponse()
            own = ("connection", "transfer-encoding", "date", "server")
            headers = {key.title(): value for key, value in response.getheaders() if key.lower() not in own}
            return Answer(response.read(), response.status, headers)

    return answer


@contextmanager
def started(command, folder, ready):
    """A real server. `command` is given a free port, and `ready` is a path that answers once it is up."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(command(str(port)), cwd=folder, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 600
        while not _answers(port, ready):
            assert process.poll() is None and time.monotonic() < deadline, (folder / "server.log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(port, path):
    try:
        return relay_to(f"http://127.0.0.1:{port}")(Request("GET", path, {}, b"")).status == 200
    except OSError:
        return False


def outcome_of(*paths, hyperparameters=False):
    return scan_paths([str(path) for path in paths], Settings(), hyperparameters=hyperparameters)


def error_of(address):
    """The one line of an input that could not be judged."""
    outcome = outcome_of(address)
    (error,) = outcome.errors
    assert (outcome.exit_status, outcome.diagnoses) == (2, ())
    assert "\n" not in error.message and SECRET not in error.message + error.input
    return error.message


def gist(diagnosis):
    """All that does not depend on where the run lies."""
    findings = [
        (one.rule, one.severity, one.series, one.index, one.step, one.line, one.message) for one in diagnosis.findings
    ]
    series = {one.name: one.value.tobytes() for one in (diagnosis._run.loss, *diagnosis._run.others) if one}
    return diagnosis.format, diagnosis.verdict, findings, series


def gists(path):
    outcome = outcome_of(path)
    assert outcome.diagnoses and not outcome.errors, outcome.errors
    return [gist(one) for one in outcome.diagnoses]


class Watched:
    """A followed address, on a clock that the test moves."""

    def __init__(self, address, clock, written_after=0.0):
        self.source, self._clock = followed(address, ReadOptions(), written_after), clock

    def later(self):
        self._clock.skipped += 3600
        self.source.poll(final=False)
        return self.source.pieces()

    def losses(self):
        return [piece.log.column("loss").value.tolist() for piece in self.later()]
