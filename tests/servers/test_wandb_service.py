"""The real `wandb` client, against a stand-in for its service."""

import json
import os
import threading
import time

import pytest
from helpers import NAN, alarms, cli, falling, finding, lines, traceback_of, wandb_exit, wandb_file, wandb_row, write
from servers.loopback import REQUIRED, SECRET, Answer, as_json, error_of, gists, needs, outcome_of
from servers.wandb_stand_in import START, StandIn, StoredRun, operation_of

import loss_doctor
from loss_doctor.errors import LossDoctorError
from loss_doctor.sources.remote.addresses import WandbAddress

# The test extra has wandb for its file format, and starting its service for each test would slow the ordinary run.
pytestmark = pytest.mark.skipif(not REQUIRED, reason="set LOSSDOCTOR_REQUIRE_SERVERS=1, as .ci/servers does")


def history(losses, step=lambda n: n):
    return [{"_step": step(n), "_timestamp": START + n, "loss": float(loss)} for n, loss in enumerate(losses)]


@pytest.fixture
def service(serve, monkeypatch):
    needs("wandb")
    server = serve(StandIn())
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    monkeypatch.setenv("WANDB_X_GRAPHQL_RETRY_MAX", "1")
    server.runs = server.answer.runs
    yield server
    assert not [request for request in server.requests if b"mutation" in request.body]


def asked(service, operation):
    return [json.loads(request.body)["variables"] for request in service.requests if operation_of(request) == operation]


@pytest.mark.parametrize("exported", [20_500, 26_020])
def test_a_long_run_is_judged_as_its_file_is(service, tmp_path, exported):
    # The steps have a gap of several pages.
    rows = history([*falling(26_000), *[NAN] * 20], lambda n: n + 5000 * (n > 22_000))
    for row in rows[::500]:
        row["val_loss"] = row["loss"] + 0.1
    service.runs["abc"] = StoredRun("sunny-1", rows, exported=exported)
    file = write(tmp_path, wandb_file([*map(wandb_row, rows), wandb_exit(0)]), "run-abc.wandb")
    assert gists("wandb://team/proj/abc") == gists(file)
    assert gists(file)[0][1] == "failed"
    if exported < 22_000:
        assert any(page["minStep"] > 22_000 and page["maxStep"] < 27_000 for page in asked(service, "HistoryPage"))


@pytest.mark.parametrize("spelling", [NAN, "NaN", "Infinity"])
def test_each_spelling_of_nan(service, spelling):
    service.runs["abc"] = StoredRun(
        "a", [*history(falling(50)), {"_step": 50, "_timestamp": START + 50, "loss": spelling}]
    )
    assert alarms(loss_doctor.scan("wandb://team/proj/abc")[0]) == [("nan", "error", 50)]


def test_steps_that_count_tokens_take_few_pages(service):
    service.runs["abc"] = StoredRun("a", history(falling(3000), lambda n: n * 500_000))
    assert loss_doctor.scan("wandb://team/proj/abc")[0].loss.points == 3000
    assert len(asked(service, "HistoryPage")) <= 4


def test_a_project_by_its_page_with_one_run_in_trouble(service, tmp_path):
    for number in range(5):
        config = {"optimizer": {"lr": number / 10}}
        service.runs[f"id{number}"] = StoredRun(
            "same" if number < 2 else f"run{number}", history(falling(seed=number)), config=config
        )
    service.runs["id4"].sweep = "s1"
    service.fault = lambda request, answer: Answer(status=500) if b'"id3"' in request.body else None
    before = dict(os.environ)
    outcome = outcome_of(page := f"{service.url}/team/proj/workspace?nw=nwuserme", hyperparameters=True)
    assert [one.name.removeprefix(f"{page}: ") for one in outcome.diagnoses] == [
        "same (id0)",
        "same (id1)",
        "run2",
        "run4",
    ]
    assert [one._run.hyperparameters["optimizer"]["lr"] for one in outcome.diagnoses] == [0, 0.1, 0.2, 0.4]
    assert [error.message for error in outcome.errors] == [
        f"{page}: run3: the server answered HTTP 500 Internal Server Error."
    ]
    assert len(loss_doctor.scan(f"{service.url}/team/proj/sweeps/s1")) == 1
    assert (list(tmp_path.iterdir()), dict(os.environ)) == ([], before)


def test_an_empty_page_of_runs_is_not_the_end(service):
    service.runs |= {key: StoredRun(key, history(falling(20))) for key in "abcde"}
    empty = {"runCount": 5, "runs": {"edges": [], "pageInfo": {"endCursor": "2", "hasNextPage": True}}}
    is_second = lambda request: operation_of(request) == "Runs" and json.loads(request.body)["variables"]["cursor"]  # noqa: E731
    service.fault = lambda request, answer: as_json({"data": {"project": empty}}) if is_second(request) else None
    assert error_of("wandb://team/proj").endswith("the list of its runs breaks off after 2 of 5.")


def test_state_console_and_system_metrics(service):
    rows, end = history(falling()), START + 400
    handled = [(START + 100, line) for line in traceback_of("ValueError: bad sample").splitlines()]
    oom = [(end, line) for line in traceback_of("torch.OutOfMemoryError: CUDA out of memory.").splitlines()]
    idle = [{"_timestamp": START + n, "system.gpu.0.gpu": 4.0, "system.gpu.0.temp": 60} for n in range(0, 400, 5)]
    service.runs |= {
        "a": StoredRun("a", rows, "failed", console=handled + oom),
        "b": StoredRun("b", rows, "crashed"),
        "c": StoredRun("c", rows, "killed", console=handled),
        "d": StoredRun("d", rows, "running", system=idle),
        "e": StoredRun("e", [], console=[(START, line) for line in lines(falling(2500)).splitlines()]),
    }
    failed, crashed, killed, running, printed = loss_doctor.scan("wandb://team/proj")
    assert [one.verdict for one in (failed, crashed, killed, running)] == ["failed", "failed", "healthy", "healthy"]
    assert [(one.severity, "out of memory" in one.message) for one in failed.findings] == [
        ("info", False),
        ("error", True),
    ]
    assert "crashed" in finding(crashed, "crash").message
    assert [one.name for one in running._run.others if "system" in one.name] == ["system/gpu.0.gpu"]
    assert printed.loss.points == 2500


@pytest.mark.parametrize(
    ("address", "fault", "message"),
    [
        ("team/proj/nope", None, "W&B has no such run"),
        ("team/nope", None, "W&B has no such project"),
        ("team/proj/abc", Answer(SECRET.encode(), 401), "refused access (HTTP 401 Unauthorized). Run `wandb login`"),
        ("team/proj/abc", Answer(status=429), "HTTP 429 Too Many Requests."),
        ("team/proj", Answer(status=503), "HTTP 503 Service Unavailable."),
    ],
)
def test_each_failure_is_one_line(service, monkeypatch, address, fault, message):
    if "429" in message:  # one is enough to wait out the default retries
        monkeypatch.delenv("WANDB_X_GRAPHQL_RETRY_MAX")
    service.fault = lambda request, answer: fault
    assert message in error_of(f"wandb://{address}")
    assert len(service.requests) <= 5


def test_a_server_that_is_silent(service, monkeypatch):
    service.shutdown()
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    result = cli("scan", "wandb://team/proj")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and "did not answer" in result.stderr


def test_a_helper_that_never_ends_is_not_waited_for(service, monkeypatch):
    import wandb

    released, teardown = threading.Event(), wandb.teardown
    monkeypatch.setattr(wandb, "teardown", lambda: (teardown(), released.wait()))
    monkeypatch.setattr("loss_doctor.sources.remote.wandb_service._TEARDOWN_SECONDS", 3)
    service.runs["abc"] = StoredRun("a", history(falling(50)))
    assert loss_doctor.scan("wandb://team/proj/abc")[0].verdict == "healthy"
    released.set()


@pytest.mark.parametrize("how", ["dies", "gives nothing"])
def test_a_history_that_breaks_off_is_not_judged(service, how):
    service.runs["abc"] = StoredRun("a", history(falling(3000)))

    def fault(request, answer):
        if len(asked(service, "HistoryPage")) < 2 or operation_of(request) != "HistoryPage":
            return None
        if how == "dies":
            service.die()
            return answer._replace(cut_at=100)
        return as_json({"data": {"project": {"run": {"history": []}}}})

    service.fault = fault
    assert ("did not answer in full" if how == "dies" else "breaks off before its last step") in error_of(
        "wandb://team/proj/abc"
    )


@pytest.mark.parametrize("fault", [{"status": 403, "body": b"<Error/>"}, {"cut_at": 500}])
def test_an_export_that_does_not_come_whole(service, fault):
    service.runs["abc"] = StoredRun("a", history(falling(3000)), exported=2900)
    service.fault = lambda request, answer: answer._replace(**fault) if request.method == "GET" else None
    assert "lossdoctor-" not in error_of("wandb://team/proj/abc")


def test_rows_that_a_live_run_lacks_are_mentioned(service):
    service.runs["abc"] = StoredRun("a", history(falling(1200)), "running")
    nothing = as_json({"data": {"project": {"run": {"history": []}}}})
    service.fault = lambda request, answer: nothing if b'"minStep":1000' in request.body else None
    assert loss_doctor.scan("wandb://team/proj/abc")[0].notices == (
        "W&B counts 1,200 rows of history, but gave 1,000.",
    )


def test_the_page_of_another_server_is_refused(service, monkeypatch):
    monkeypatch.setattr(
        "loss_doctor.sources.remote.parsed", lambda given: WandbAddress("other.example", "team", "proj")
    )
    assert "your W&B login goes only to 127.0.0.1" in error_of("wandb://team/proj")
    assert not service.requests


def test_no_login(service, monkeypatch, watch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert "you are not logged in to W&B. Run `wandb login`" in error_of("wandb://team/proj")
    with pytest.raises(LossDoctorError, match="not logged in"):
        watch("wandb://team/proj")
    assert not service.requests


def test_a_checkout_cannot_choose_who_gets_the_key(service, serve, tmp_path, monkeypatch):
    other = serve(StandIn())
    service.runs["abc"] = StoredRun("a", history(falling()))
    write(tmp_path, f"[default]\nbase_url = {other.url}\n", "wandb/settings")
    write(tmp_path, f"[default]\nbase_url = {service.url}\n", "own/settings")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "own"))
    monkeypatch.delenv("WANDB_BASE_URL")
    result = cli("export", f"{service.url}/team/proj/runs/abc/overview")
    assert (result.returncode, result.stderr, result.stdout.count(",loss,"), other.requests) == (0, "", 400, [])


def test_watch_asks_only_for_what_is_new(service, watch):
    rows = history(falling(3000))
    service.runs |= {"a": StoredRun("a", rows[:2500], "running", exported=2000), "b": StoredRun("b", rows[:50])}
    watched = watch("wandb://team/proj")
    _, still = watched.later()
    assert "WANDB_SERVICE" not in os.environ
    service.requests.clear()
    service.runs["a"].history = rows[:2600]
    assert (watched.source.poll(final=False), service.requests) == (False, [])
    grown, same = watched.later()
    assert (len(grown.log.column("loss")), same) == (2600, still)
    assert [(page["run"], page["minStep"]) for page in asked(service, "HistoryPage")] == [("a", 2500)]
    assert {request.method for request in service.requests} == {"POST"}  # the export was not fetched again

    service.fault = lambda request, answer: Answer(status=502)
    assert (watched.later(), len(watched.source.errors)) == ([grown, same], 1)
    service.fault = lambda request, answer: None
    service.runs["a"] = StoredRun("a", rows, exported=3000)
    assert (watched.losses()[0], watched.source.errors) == ([row["loss"] for row in rows], [])


def test_watch_leaves_out_old_runs(service, watch):
    service.runs |= {key: StoredRun(key, history(falling(20))) for key in "ab"}
    service.runs["b"].history[-1]["_timestamp"] = time.time()
    watched = watch("wandb://team/proj", written_after=time.time() - 3600)
    assert [piece.name for piece in watched.later()] == ["wandb://team/proj: b"]
    assert watched.source.notices == ["Left out, until they grow: 1 run over an hour old."]


def test_watch_ends_with_the_run_and_tidies_up(service, tmp_path, monkeypatch):
    service.runs["abc"] = StoredRun("a", history([*falling(100), *[NAN] * 50]), "running")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = cli("watch", "wandb://team/proj/abc")
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (1, "", []) and "NaN" in result.stdout
