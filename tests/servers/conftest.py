"""Every client is aimed at this machine, with dummy credentials, no telemetry and no search for a cloud."""

import os
import socket
import time
from contextlib import ExitStack

import pytest
from servers.loopback import SECRET, Server, Watched

from loss_doctor.sources.remote import web

_CLIENTS = ("AWS_", "MLFLOW_", "DATABRICKS_", "WANDB_", "HF_", "GOOGLE_", "FSSPEC_", "XDG_", "NETRC")


@pytest.fixture(autouse=True, scope="module")
def _nowhere_else(tmp_path_factory):
    # A port that is ours and refuses all, as the proxy for any other host.
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith(_CLIENTS) or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        aimed = ("http_proxy", "https_proxy", "AWS_ENDPOINT_URL", "HF_ENDPOINT")
        environment = dict.fromkeys(aimed, nowhere) | {
            "no_proxy": "127.0.0.1",
            "HOME": str(tmp_path_factory.mktemp("home")),
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "DO_NOT_TRACK": "true",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_BASE_URL": nowhere,
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr(web, "FIRST_PAUSE_SECONDS", 0)
        yield


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(Server(answer))


class _Clock:
    skipped, real = 0.0, time.monotonic

    def monotonic(self):
        return self.real() + self.skipped

    def __getattr__(self, name):
        return getattr(time, name)


@pytest.fixture
def watch(monkeypatch):
    clock, closers = _Clock(), []
    for module in ("files", "remote.clients"):
        monkeypatch.setattr(f"loss_doctor.sources.{module}.time", clock)
    monkeypatch.setattr("loss_doctor.sources.atexit", type("AtExit", (), {"register": closers.append}))
    yield lambda address, **options: Watched(address, clock, **options)
    for close in closers:
        close()
