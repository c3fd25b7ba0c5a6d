"""Files through fsspec: moto's S3 server with s3fs, and a stand-in for the Hugging Face Hub with its own client."""

import json
import shutil
import sys
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pytest
from helpers import NAN, SAMPLES, cli, falling, lines, write
from servers.loopback import Answer, Request, as_json, error_of, files_in, gists, needs, relay_to, started

import loss_doctor
from loss_doctor.readers.stream import HEAD_BYTES

SIGNED = "AWS4-HMAC-SHA256 Credential=dummy/20250101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0"
LONG = lines([*falling(25_100), *[NAN] * 20])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write(folder, LONG, "long/train.log")
    write(folder, lines(falling()), "lr 0.1+/train.log")
    for name in ("checkpoint-25000/model.safetensors", "shard-0"):
        write(folder, np.random.default_rng(0).bytes(1_000_000), f"long/{name}")
    shutil.copytree(SAMPLES / "tensorboard-diverged", folder / "tb")
    return folder


@pytest.fixture(scope="module")
def put(tmp_path_factory, folder):
    needs("moto", "flask", "s3fs")
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1"]
    with started(lambda port: [*command, f"--port={port}"], tmp_path_factory.mktemp("moto"), "/moto-api/") as url:

        def put(key, content=b"", **headers):
            headers = {"Content-Type": "application/octet-stream", "Authorization": SIGNED} | headers
            assert relay_to(url)(Request("PUT", quote(f"/bucket/{key}"), headers, content)).status == 200

        put("")
        put("runs/long/")  # two ways to mark a folder
        put("runs/tb")
        for file in filter(lambda file: file.is_file(), folder.rglob("*")):
            put(f"runs/{file.relative_to(folder).as_posix()}", file.read_bytes())
        put.url = url
        yield put


@pytest.fixture
def s3(put, serve, monkeypatch):
    server = serve(relay_to(put.url))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    yield server
    assert {request.method for request in server.requests} <= {"GET", "HEAD"}


def test_a_long_run_and_a_folder_are_judged_as_on_disk(s3, folder):
    assert gists("s3://bucket/runs/") == gists(folder)
    assert (s3.bytes_sent("safetensors"), s3.bytes_sent("shard-0")) == (0, HEAD_BYTES)
    assert gists("s3://bucket/runs/long/train.log") == gists(folder / "long/train.log")
    (diagnosis,) = loss_doctor.scan("s3://bucket/runs/long")
    assert (diagnosis.name, diagnosis.findings[0].checkpoint) == (
        "s3://bucket/runs/long/train.log",
        "s3://bucket/runs/long/checkpoint-25000",
    )


def test_a_server_that_dies_midway_gives_status_2(s3):
    def fault(request, answer):
        if len(answer.body) > HEAD_BYTES:
            s3.die()
            return answer._replace(cut_at=200_000)
        return None

    s3.fault = fault
    result = cli("scan", "s3://bucket/runs/long/train.log", "--format=json")
    assert (result.returncode, json.loads(result.stdout)["runs"], result.stderr.count("\n")) == (2, [], 1)
    assert "the server did not answer in full" in result.stderr


@pytest.mark.parametrize(
    ("address", "fault", "message"),
    [
        ("bucket/nope", None, "there is no such file or folder."),
        ("nope/run.log", None, "there is no such file or folder."),
        ("bucket/runs", Answer(status=403), "the server refused access"),
        ("bucket/runs", Answer(status=503), "the server answered HTTP 503 Service Unavailable."),
    ],
)
def test_each_failure_is_one_line(s3, address, fault, message):
    s3.fault = lambda request, answer: fault
    assert message in error_of(f"s3://{address}")


def test_a_public_file_needs_no_login(s3, put, monkeypatch):
    put("public.log", lines(falling()).encode(), **{"x-amz-acl": "public-read"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert loss_doctor.scan("s3://bucket/public.log")[0].loss.points == 400


def test_watch_fetches_only_what_is_new(s3, put, watch):
    losses = falling(9000)
    put("live/a.log", lines(losses[:8999]).encode())
    watched = watch("s3://bucket/live")
    before = watched.later()
    s3.sent.clear()
    assert (watched.later(), s3.bytes_sent("a.log")) == (before, 0)
    put("live/a.log", lines(losses).encode())
    put("live/b.log", lines(losses[:5]).encode())
    assert list(map(len, watched.losses())) == [9000, 5] and s3.bytes_sent("a.log") < 1000


def hub_of(folder):
    """The one repository org/model."""

    def answer(request):
        path = unquote(urlsplit(request.path).path)
        if path.startswith("/org/model/resolve/main/"):
            return files_in(folder)(request._replace(path=request.path.partition("/resolve/main")[2]))
        if path.startswith("/api/models/org/model/tree/main"):
            entries = (folder / path.partition("/tree/main")[2].lstrip("/")).iterdir()
            kinds = ((one, "directory" if one.is_dir() else "file") for one in entries)
            return as_json(
                [
                    {"type": kind, "path": one.relative_to(folder).as_posix(), "size": one.stat().st_size, "oid": "0"}
                    for one, kind in kinds
                ]
            )
        return as_json({"id": "org/model"}) if path.startswith("/api/models/org/model") else Answer(status=404)

    return answer


def test_a_repository_on_the_hub(serve, folder, monkeypatch):
    needs("huggingface_hub")
    hub = serve(hub_of(folder))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)  # read once, at import
    served, local = (json.loads(cli("scan", path, "--format=json").stdout) for path in ("hf://org/model", folder))
    assert not served["errors"] and not hub.bytes_sent("safetensors")
    assert [(run["verdict"], run["loss"]) for run in served["runs"]] == [
        (run["verdict"], run["loss"]) for run in local["runs"]
    ]


def test_a_private_repository_asks_for_a_login(serve, monkeypatch):
    needs("huggingface_hub")
    hub = serve(lambda request: Answer(status=401, headers={"X-Error-Code": "RepoNotFound"}))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    result = cli("scan", "hf://org/private")
    assert (result.returncode, "it is private and needs a login" in result.stderr) == (2, True)


def test_a_refusal_as_gcsfs_words_it_asks_for_a_login(monkeypatch):
    needs("fsspec")
    import fsspec

    class Refusing(fsspec.AbstractFileSystem):
        def info(self, path, **options):
            raise OSError(f"Forbidden: {path}\nThe caller does not have storage.objects.get access.")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "gs", Refusing)
    message = error_of("gs://bucket/run.log")
    assert "the server refused access" in message and message.endswith("Log in as you would for gcsfs.")
