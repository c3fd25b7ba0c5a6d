"""A real `mlflow server`, through the real client."""

import json
import sys
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from helpers import NAN, alarms, cli, falling, write
from servers.loopback import SECRET, Answer, Request, as_json, error_of, gists, needs, outcome_of, relay_to, started

import loss_doctor
from loss_doctor.errors import LossDoctorError

START = int(time.time() - 30_000) * 1000


class Tracking:
    """Writes through the server's own API."""

    def __init__(self, url, store, workspace=None):
        self.url, self.store = url, store
        self.headers = {"Content-Type": "application/json"} | ({"X-MLFLOW-WORKSPACE": workspace} if workspace else {})

    def post(self, route, **body):
        request = Request("POST", f"/api/2.0/mlflow/{route}", self.headers, json.dumps(body).encode())
        answer = relay_to(self.url)(request)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def experiment(self, name):
        return self.post("experiments/create", name=name)["experiment_id"]

    def run(self, losses, experiment="0", name="run", status="FINISHED", **params):
        run = self.post("runs/create", experiment_id=experiment, run_name=name, start_time=START)["run"]["info"][
            "run_id"
        ]
        self.post(
            "runs/log-batch", run_id=run, params=[{"key": key, "value": str(value)} for key, value in params.items()]
        )
        self.log(run, losses)
        self.post("runs/update", run_id=run, status=status)
        return run

    def log(self, run, values, first=0, key="loss", seconds=1):
        spelled = [float(value) if abs(value) < 1e308 else json.dumps(value) for value in values]
        points = [
            {"key": key, "value": value, "step": n, "timestamp": START + n * seconds * 1000}
            for n, value in enumerate(spelled, first)
        ]
        for start in range(0, len(points), 1000):
            self.post("runs/log-batch", run_id=run, metrics=points[start : start + 1000])


@contextmanager
def mlflow_server(folder, *options):
    needs("mlflow", "flask", "sqlalchemy")
    store = folder / "mlflow.db"
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--backend-store-uri=sqlite:///{store}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        with started(
            lambda port: [*command, *options, "--host=127.0.0.1", f"--port={port}"], store.parent, "/health"
        ) as url:
            yield Tracking(url, store)


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as tracking:
        yield tracking


@pytest.fixture(scope="module")
def long_run(tracking):
    run = tracking.run([*falling(25_100), *[NAN] * 20], tracking.experiment("long"))
    tracking.log(run, [4, 2, 1.5], key="val/loss", seconds=5000)
    return run


@pytest.fixture
def server(tracking, serve, monkeypatch):
    server = serve(relay_to(tracking.url))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    yield server
    assert all(one.method == "GET" or one.path.endswith("/search") for one in server.requests)


def pages_asked(server):
    return [parse_qs(urlsplit(request.path).query) for request in server.requests if "get-history" in request.path]


def test_a_long_run_is_judged_as_in_the_database(server, tracking, long_run, monkeypatch):
    served = gists(f"mlflow://{long_run}")
    assert [page["metric_key"] for page in pages_asked(server)].count(["loss"]) == 2
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tracking.store}")
    assert served == gists(f"mlflow://{long_run}")
    assert alarms(loss_doctor.scan(f"mlflow://{long_run}")[0]) == [("nan", "error", 25_100)]


def test_an_experiment_is_judged_as_in_the_database(server, tracking, monkeypatch, tmp_path):
    monkeypatch.setattr("loss_doctor.sources.remote.mlflow_server._RUNS_A_PAGE", 2)
    experiment = tracking.experiment("team/a sweep")
    runs = [
        tracking.run(falling(100), experiment, "same", lr=0.001),
        tracking.run([*falling(50), *[float("inf")] * 50], experiment, "same", "FAILED", lr=0.1),
        tracking.run(falling(100, seed=1), experiment, "other", "KILLED", lr=0.01),
        tracking.run([NAN] * 5, experiment, "deleted"),
    ]
    tracking.log(runs[0], [3.0] * 10, key="system/gpu_0_utilization_percentage", seconds=10)
    tracking.post("runs/delete", run_id=runs[-1])
    address = "mlflow://experiment/team/a sweep"
    served = {one.name.removeprefix(f"{address}: "): one for one in outcome_of(address, hyperparameters=True).diagnoses}
    expected = {
        f"same ({runs[0][:8]})": ("healthy", 0.001),
        f"same ({runs[1][:8]})": ("failed", 0.1),
        "other": ("healthy", 0.01),
    }
    assert {name: (one.verdict, one._run.hyperparameters["lr"]) for name, one in served.items()} == expected
    by_page = gists(f"{server.url}/#/experiments/{experiment}/runs?searchFilter=&orderByKey=attributes.start_time")
    ranking = json.loads(cli("compare", address, "--format=json").stdout)["ranking"]
    assert (ranking["runs"][-1]["settings"], list(tmp_path.iterdir())) == ({"lr": 0.1}, [])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tracking.store}")
    assert sorted(by_page, key=str) == sorted(gists(address), key=str)


def test_a_server_that_dies_midway_gives_status_2(server, long_run):
    def fault(request, answer):
        if "page_token" in request.path:
            server.die()
            return answer._replace(cut_at=100)
        return None

    server.fault = fault
    result = cli("scan", f"mlflow://{long_run}", "--format=json")
    assert (result.returncode, json.loads(result.stdout)["runs"], result.stderr.count("\n")) == (2, [], 1)
    assert "the server did not answer in full" in result.stderr


def test_one_runs_trouble_stops_no_other(server, tracking):
    experiment = tracking.experiment("trouble")
    _, empty, failing = (tracking.run(falling(30), experiment, name) for name in ("fine", "empty", "failing"))
    server.fault = lambda request, answer: (
        Answer() if empty in request.path else Answer(status=500) if failing in request.path else None
    )
    outcome = outcome_of("mlflow://experiment/trouble")
    assert ([one.name.split()[-1] for one in outcome.diagnoses], outcome.exit_status) == (["fine"], 2)
    assert [error.message.partition(": ")[2] for error in outcome.errors] == [
        "empty: the history of loss breaks off before step 29.",
        "failing: the server answered HTTP 500 Internal Server Error.",
    ]


@pytest.mark.parametrize(
    ("address", "fault", "message"),
    [
        ("0" * 32, None, "the server has no such run."),
        ("experiment/nope", None, "the server has no such experiment."),
        ("abc", Answer(SECRET.encode(), 401), "(HTTP 401 Unauthorized). Set MLFLOW_TRACKING_TOKEN"),
        ("abc", as_json({"error_code": "PERMISSION_DENIED"}, 403), "refused access"),
        ("abc", as_json({"error_code": "BAD_REQUEST", "message": f"bad {SECRET}"}, 400), "bad ***"),
        ("abc", Answer(status=429), "the server answered HTTP 429 Too Many Requests."),
        ("abc", Answer(b"<html>Sign in"), "Is a login page in the way?"),
    ],
)
def test_each_failure_is_one_line(server, address, fault, message):
    server.fault = lambda request, answer: fault
    assert message in error_of(f"mlflow://{address}")
    assert len(server.requests) <= 4


def test_a_server_that_is_silent(server, monkeypatch):
    server.shutdown()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert error_of("mlflow://abc").endswith("the server did not answer in full (timed out).")


def test_the_login_goes_only_to_the_configured_server(server, serve, tracking, tmp_path, monkeypatch):
    page = f"/#/experiments/0/runs/{tracking.run(falling(30))}/model-metrics"
    monkeypatch.setenv("NETRC", str(write(tmp_path, f"default login me password {SECRET}", "netrc")))
    other = serve(relay_to(tracking.url))
    assert gists(server.url + page) == gists(other.url + page)
    assert all("authorization" in request.headers for request in server.requests)
    assert not any("authorization" in request.headers for request in other.requests)
    (diagnosis,) = loss_doctor.scan(other.url.replace("://", "://you:p%40ss@") + page)
    assert other.requests[-1].headers["authorization"] == "Basic eW91OnBAc3M="
    assert "p%40ss" not in diagnosis.name + diagnosis.input


def test_watch_asks_only_for_what_is_new(server, tracking, watch):
    experiment, losses = tracking.experiment("live"), falling(2000).tolist()
    live, _ = tracking.run(losses[:1990], experiment, "live", "RUNNING"), tracking.run(losses[:20], experiment, "done")
    watched = watch("mlflow://experiment/live")
    before = watched.later()
    assert watched.later() == before
    server.requests.clear(), server.sent.clear()
    tracking.log(live, losses[1990:], first=1990)
    assert (watched.source.poll(final=False), server.requests) == (False, [])
    assert losses in watched.losses() and len(set(before) & set(watched.source.pieces())) == 1
    assert [page["run_id"] for page in pages_asked(server)] == [[live]] and server.bytes_sent("get-history") < 3000

    server.fault = lambda request, answer: Answer(status=503)
    assert losses in watched.losses() and "HTTP 503" in watched.source.errors[0]
    server.fault = lambda request, answer: None
    tracking.log(live, [9.0], first=-1)  # comes late, and moves every offset
    assert [9.0, *losses] in watched.losses() and not watched.source.errors


def test_watch_ends_with_the_run(server, tracking):
    result = cli("watch", f"mlflow://{tracking.run([*falling(100), *[NAN] * 50], status='RUNNING')}")
    assert (result.returncode, result.stderr) == (1, "") and "NaN" in result.stdout


def test_watch_does_not_wait_for_a_login(server, watch):
    server.fault = lambda request, answer: Answer(status=401)
    with pytest.raises(LossDoctorError, match="refused access"):
        watch("mlflow://abc")


def test_a_link_names_its_workspace(tmp_path, monkeypatch):
    with mlflow_server(tmp_path, "--enable-workspaces") as tracking:
        monkeypatch.setenv("MLFLOW_WORKSPACE", "default")
        made = Request("POST", "/api/3.0/mlflow/workspaces", tracking.headers, b'{"name": "team-a"}')
        assert relay_to(tracking.url)(made).status < 300
        team = Tracking(tracking.url, tracking.store, "team-a")
        experiment = team.experiment("sweep")
        runs = [team.run(falling(50, seed=seed), experiment) for seed in (1, 2)]
        page = f"{tracking.url}/#/experiments/{experiment}"
        assert len(gists(f"{page}?workspace=team-a")) == 2
        assert len(gists(f"{page}/runs/{runs[0]}?workspace=team-a")) == 1
        assert "no such experiment" in error_of(page)
