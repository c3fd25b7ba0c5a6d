"""Files and folders at a URL. Plain HTTP needs no extra, and stands for every store in what they share."""

import bz2
import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import NAN, SAMPLES, cli, event_file, falling, lines, write
from servers.loopback import SECRET, Answer, error_of, files_in, gists, outcome_of

import loss_doctor
from loss_doctor.errors import LossDoctorError
from loss_doctor.pipeline import scan_paths
from loss_doctor.readers.stream import HEAD_BYTES
from loss_doctor.settings import Settings
from loss_doctor.sources.remote import mirror, web

LONG = lines([*falling(4000), *[NAN] * 20])
NOISE = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def server(serve, site):
    site.mkdir()
    return serve(files_in(site))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_folder_is_judged_as_on_disk(serve, site, ranges):
    write(site, LONG, "runs/lr 0.1#/train.log")
    write(site, bz2.compress((LONG + NOISE.hex("\n", 40)).encode()), "runs/b/train.log.bz2")
    shutil.copytree(SAMPLES / "tensorboard-diverged", site / "runs/tb")
    write(site, "", "runs/empty.log")
    url = serve(files_in(site, ranges)).url
    assert gists(f"{url}/runs") == gists(site / "runs")
    names = [one.name.removeprefix(url) for one in loss_doctor.scan(f"{url}/runs/")]
    assert names == ["/runs/b/train.log.bz2", "/runs/lr 0.1#/train.log", "/runs/tb"]


def test_names_that_look_like_drives_stay_apart(server, site):
    for seed in (1, 2):
        write(site, lines(falling(50, seed=seed)), f"{seed}:1/train.log")
    assert gists(server.url) == gists(site)


def test_an_archive_is_unpacked_when_named_and_only_then(server, site):
    write(site, LONG + NOISE.hex("\n", 40), "runs/train.log")
    shutil.make_archive(site / "runs/old", "zip", site / "runs", "train.log")
    (diagnosis,) = loss_doctor.scan(f"{server.url}/runs/")
    assert diagnosis.notices[-1] == f"Archives are opened only when named: {server.url}/runs/old.zip."
    assert server.bytes_sent("old.zip") <= HEAD_BYTES + 1
    assert gists(f"{server.url}/runs/old.zip") == gists(site / "runs/train.log")


def test_what_is_no_log_is_not_downloaded(server, site, monkeypatch):
    monkeypatch.setattr(mirror, "LARGE_BYTES", 100_000)
    write(site, LONG, "a/pretraining.txt")
    write(site, "step,loss\n" + "".join(f"{n},{loss}\n" for n, loss in enumerate(falling(9000))), "b/curve.csv")
    for name in ("a/checkpoint-3000/model.safetensors", "a/step_3900.pt", "a/shard-0", ".git/objects/x"):
        write(site, NOISE, name)
    write(site, json.dumps({"text": "A loss of 3 men", "score": 0.5}).join(["", "\n"]) * 9000, "a/train.jsonl")
    first, second = loss_doctor.scan(server.url)
    assert not [path for path, _ in server.sent if path.endswith((".pt", ".safetensors")) or ".git" in path]
    assert max(server.bytes_sent("shard-0"), server.bytes_sent("train.jsonl")) <= HEAD_BYTES + 1
    assert first.notices[-1].endswith("fetched only when named: a/train.jsonl.")
    assert (second.loss.points, first.findings[0].checkpoint) == (9000, f"{server.url}/a/step_3900.pt")
    assert error_of(f"{server.url}/a/step_3900.pt").endswith("it is no training log, so it was not fetched.")


def test_settings_beside_a_run_are_fetched_for_compare_alone(server, site):
    for run, settings in (("0", ".hydra/config.yaml"), ("1", "hparams.yaml"), ("2", "config.json")):
        write(site, lines(falling(50, seed=int(run))), f"{run}/train.log")
        write(site, f'{{"lr": {run}.5}}', f"{run}/{settings}")
    loss_doctor.scan(server.url)
    assert not server.bytes_sent(".yaml")
    runs = outcome_of(server.url, hyperparameters=True).diagnoses
    assert [float(run._run.hyperparameters["lr"]) for run in runs] == [0.5, 1.5, 2.5]


def test_a_database_comes_with_its_write_ahead_log(server, site):
    with closing(sqlite3.connect(site / "project.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE metrics (timestamp, run_name, step, metrics)")
        rows = [("2025-01-01T00:00:00", "a", n, json.dumps({"loss": loss})) for n, loss in enumerate(falling(3000))]
        database.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?)", rows)
        database.commit()
        assert [loss_doctor.scan(f"{server.url}/{name}")[0].loss.points for name in ("", "project.db")] == [3000] * 2


def cut_short(name):
    return lambda request, answer: answer._replace(cut_at=90_000) if name in request.path else None


def test_a_download_that_breaks_off_is_not_judged_and_stops_no_other(server, site):
    write(site, LONG, "broken.log")
    write(site, lines(falling()), "whole.log")
    server.fault = cut_short("broken")
    assert error_of(f"{server.url}/broken.log").endswith("broken.log: the download broke off.")
    outcome = outcome_of(server.url)
    assert ([one.name for one in outcome.diagnoses], outcome.exit_status) == ([f"{server.url}/whole.log"], 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [("events.out.tfevents.1", "events.out.tfevents.2"), ("job.out", "job.err"), ("rank0.log", "rank1.log")],
)
def test_a_run_that_lacks_one_of_its_files_is_not_judged(server, site, first, second):
    content = event_file(("loss", n, 3 - n / 9) for n in range(9)) if "tfevents" in first else lines(falling())
    for name in (first, second):
        write(site, content, f"run/{name}")
    server.fault = lambda request, answer: Answer(status=500) if second in request.path else None
    assert "Not judged, since a part may be missing: run" in error_of(server.url)


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [
        (Answer(status=404), 1, "there is no such file or folder."),
        (Answer(SECRET.encode(), 403), 1, "the server refused access (HTTP 403 Forbidden)."),
        (Answer(status=429), 4, "the server answered HTTP 429 Too Many Requests."),
        (Answer(status=429, headers={"Retry-After": "3600"}), 1, "HTTP 429"),
        (Answer(status=500), 4, "the server answered HTTP 500 Internal Server Error."),
        (Answer(b"<html>loss: 1.5", headers={"Content-Type": "text/html"}), 1, "it is a web page."),
    ],
)
def test_each_failure_is_one_line(serve, answer, requests, message):
    server = serve(lambda request: answer)
    assert message in error_of(f"{server.url}/run.log?x={SECRET}")
    assert len(server.requests) == requests


def test_a_server_that_is_silent_or_gone(server, monkeypatch):
    monkeypatch.setattr(web, "TIMEOUT_SECONDS", 0.05)
    server.shutdown()  # its port still takes connections
    assert error_of(f"{server.url}/run.log").endswith("did not answer in full (timed out).")
    server.die()
    assert "refused" in error_of(f"{server.url}/run.log")


def test_a_passing_failure_is_retried(server, site):
    write(site, lines(falling()))
    server.fault = lambda request, answer: Answer(status=503) if len(server.requests) % 2 else None
    assert gists(f"{server.url}/run.log") == gists(site / "run.log")


def test_a_server_that_goes_down_is_not_asked_for_every_file(server, site):
    for number in range(100):
        write(site, "step 1 loss 2.5\n", f"{number}.log")
    server.fault = lambda request, answer: Answer(status=503) if ".log" in request.path else None
    assert "and 94 more: the server answered HTTP 503" in error_of(server.url)
    assert len({request.path for request in server.requests}) < 20


def test_a_login_goes_to_its_own_host_and_into_no_report(serve, server, site, tmp_path):
    write(site, LONG)
    front = serve(lambda request: Answer(status=302, headers={"Location": f"{server.url}/run.log"}))
    address = front.url.replace("://", f"://me:{SECRET}@") + f"/run.log?odd={SECRET}"
    reports = [f"--report=report.{kind}" for kind in ("md", "html", "xml")]
    result = cli("scan", address, address.replace("run.log", "run.log/x"), "--format=json", *reports)
    assert json.loads(result.stdout)["runs"][0]["input"] == front.url.replace("://", "://***@") + "/run.log?***"
    for text in (result.stdout, result.stderr, *(file.read_text() for file in tmp_path.glob("report.*"))):
        assert SECRET not in text and "lossdoctor-" not in text.replace("lossdoctor-data", "")
    assert all("authorization" in request.headers and SECRET in request.path for request in front.requests)
    assert not any("authorization" in request.headers for request in server.requests)
    assert {request.method for request in front.requests + server.requests} == {"GET"}


def test_links_cannot_lead_out_of_the_folder(serve, server, site, tmp_path):
    write(site, lines(falling()))
    links = (f"{server.url}/run.log", "../up.log", "..%2F..%2F..%2Fescaped.log", "http://[")
    page = Answer("".join(f"<a href='{link}'>" for link in links).encode(), headers={"Content-Type": "text/html"})
    other = serve(lambda request: page if request.path == "/runs/" else Answer(lines(falling()).encode()))
    assert [one.name for one in loss_doctor.scan(f"{other.url}/runs/")] == [f"{other.url}/runs/escaped.log"]
    assert not server.requests


def test_an_address_serves_as_a_baseline_in_a_settings_file(server, site, tmp_path):
    write(site, lines(falling()), "good.log")
    config = write(tmp_path, f'baseline = "{server.url}/good.log"', "ci/lossdoctor.toml")
    (worse,) = loss_doctor.scan(write(tmp_path, lines(falling(seed=1) + 0.5)), config=config)
    assert "regression" in [finding.rule for finding in worse.findings]


def test_the_progress_bar_gets_to_its_end(server, site):
    for name in "abc":
        write(site, LONG, f"{name}.log")
    told = []
    scan_paths([server.url], Settings(), lambda read, found: told.append((read, found)))
    read, found = np.sum(told, axis=0)
    assert read == found >= 3 * len(LONG)


def test_watch_asks_seldom_and_only_for_what_is_new(server, site, watch):
    watched = watch(f"{server.url}/runs/")
    assert (watched.later(), watched.source.errors) == ([], [f"{server.url}/runs/: there is no such file or folder."])
    growing, _ = write(site, lines(falling(4000)), "runs/a.log"), write(site, lines(falling()), "runs/b.log")
    _, still = watched.later()
    server.sent.clear()
    with growing.open("a") as log:
        log.write("step 4001 | loss 0.5\n")
    assert (watched.source.poll(final=False), server.sent) == (False, [])
    grown, same = watched.later()
    assert (len(grown.log.column("loss")), same, watched.source.errors) == (4001, still, [])
    assert server.bytes_sent() < 1000


def test_watch_outlasts_an_outage_and_a_file_that_is_written_anew(server, site, watch):
    write(site, lines([3, 2, 1.5]))
    watched = watch(f"{server.url}/run.log")
    assert watched.losses() == [[3, 2, 1.5]]
    server.fault = lambda request, answer: Answer(status=502)
    assert (watched.losses(), watched.source.errors) == (
        [[3, 2, 1.5]],
        [f"{server.url}/run.log: the server answered HTTP 502 Bad Gateway."],
    )
    server.fault = lambda request, answer: None
    for losses in ([9, 8, 7, 6], [5, 4, 3, 2], [4, 3]):
        os.utime(write(site, lines(losses)), (losses[0],) * 2)
        assert (watched.losses(), watched.source.errors) == ([losses], [])
    server.die()
    watched.source.poll(final=True)
    assert (watched.source.pieces(), len(watched.source.errors)) == ([], 1)


def test_watch_does_not_wait_for_a_login(serve, watch):
    with pytest.raises(LossDoctorError, match="refused access"):
        watch(serve(lambda request: Answer(status=401)).url)


def test_watch_refuses_an_archive(server, site, watch):
    write(site, LONG)
    shutil.make_archive(site / "runs", "gztar", site, "run.log")
    with pytest.raises(LossDoctorError, match="Use `lossdoctor scan`"):
        watch(f"{server.url}/runs.tar.gz")


def test_each_host_of_a_redirect_has_its_own_way_past_the_proxy(serve, server, site, monkeypatch):
    write(site, LONG, "é.log")
    location = f"{server.url}/é.log".encode().decode("latin-1")
    proxy = serve(lambda request: Answer(status=302, headers={"Location": location}))
    front = serve(lambda request: Answer(status=404))
    monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "me:a%40b@"))
    monkeypatch.setenv("no_proxy", server.url.removeprefix("http://"))
    assert gists(f"{front.url}/run.log".replace("://", "://you:x@")) == gists(site / "é.log")
    assert {(one.path, one.headers["proxy-authorization"]) for one in proxy.requests} == {
        (f"{front.url}/run.log", "Basic bWU6YUBi")
    }
    assert not [name for one in server.requests for name in one.headers if "authorization" in name]


@pytest.mark.parametrize(
    ("location", "message"), [("/run.log", "redirects more than 10 times"), ("file:///run.log", "is not http://")]
)
def test_a_redirect_that_leads_nowhere(serve, location, message):
    server = serve(lambda request: Answer(status=302, headers={"Location": location}))
    assert message in error_of(f"{server.url}/run.log")


def test_a_file_is_taken_as_it_is_stored(server, site):
    """Ranges count the stored bytes, whatever encoding the server states."""
    write(site, gzip.compress((LONG + NOISE.hex("\n", 40)).encode()), "run.log.gz")
    server.fault = lambda request, answer: answer._replace(headers=answer.headers | {"Content-Encoding": "gzip"})
    assert gists(f"{server.url}/run.log.gz") == gists(site / "run.log.gz")
