"""What addresses mean. Nothing here opens a connection."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import SAMPLES, write

import loss_doctor
from loss_doctor.errors import LossDoctorError
from loss_doctor.settings import load_settings
from loss_doctor.sources import shown
from loss_doctor.sources.remote.addresses import MlflowAddress, WandbAddress, parsed

RUN = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def _configured(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ours.example/mlflow/")
    monkeypatch.setenv("WANDB_BASE_URL", "https://api.wb.example")
    monkeypatch.setattr("socket.socket.connect", lambda *given: pytest.fail("a connection was opened"))


@pytest.mark.parametrize(
    ("address", "meaning"),
    [
        (f"mlflow://{RUN}", MlflowAddress(None, RUN)),
        ("mlflow://experiment//Users/me/a sweep", MlflowAddress(None, experiment="/Users/me/a sweep")),
        (
            f"https://OURS.example:443/mlflow/#/experiments/7/runs/{RUN}/artifacts",
            MlflowAddress(None, RUN, experiment_id="7"),
        ),
        ("https://ours.example/mlflow#/experiments/7?searchFilter=", MlflowAddress(None, experiment_id="7")),
        (
            f"https://ours.example/mlflow/#/experiments/7/runs/{RUN}?workspace=team-a",
            MlflowAddress(None, RUN, experiment_id="7", workspace="team-a"),
        ),
        ("http://ours.example/mlflow/#/experiments/7", MlflowAddress("http://ours.example/mlflow", experiment_id="7")),
        ("https://ours.example/other/#/experiments/7", MlflowAddress("https://ours.example/other", experiment_id="7")),
        (
            "https://ours.example.net/mlflow/#/experiments/7",
            MlflowAddress("https://ours.example.net/mlflow", experiment_id="7"),
        ),
        ("wandb://team/proj/", WandbAddress(None, "team", "proj")),
        ("wandb://team/proj/abc", WandbAddress(None, "team", "proj", "abc")),
        ("https://wandb.ai/team/my%20proj/runs/abc/overview?nw=x", WandbAddress("wandb.ai", "team", "my proj", "abc")),
        ("https://forge.coreweave.com/wandb/team/proj/table", WandbAddress("wandb.ai", "team", "proj")),
        ("https://wandb.ai/team/proj/sweeps/s/workspace", WandbAddress("wandb.ai", "team", "proj", sweep="s")),
        ("https://wandb.ai/team/proj/groups/g/runs/abc", WandbAddress("wandb.ai", "team", "proj", "abc")),
        ("https://app.wb.example/team/proj/runs/abc", WandbAddress("wb.example", "team", "proj", "abc")),
        ("https://huggingface.co/org/model/tree/v1/runs", "hf://org/model@v1/runs"),
        ("https://huggingface.co/datasets/org/logs", "hf://datasets/org/logs"),
        ("S3://bucket/Key", "s3://bucket/Key"),
    ],
)
def test_what_an_address_names(address, meaning):
    assert parsed(address) == meaning


@pytest.mark.parametrize(
    "address",
    [
        "https://wandb.ai.example/team/proj/runs/abc",
        "https://files.example/ml/experiments/7/train.log",
        "https://huggingface.co/org/model/resolve/main/train.log",
    ],
)
def test_other_web_addresses_are_files(address):
    assert parsed(address) == address


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("mlflow://", "write mlflow://RUN_ID"),
        ("mlflow://host:5000/run", "write mlflow://RUN_ID"),
        ("wandb://team", "write wandb://ENTITY/PROJECT"),
        ("https://wandb.ai/team/proj/reports/x", "write wandb://ENTITY/PROJECT"),
        ("https://me:pa/ss@host.example/x", r"^https://\*\*\*@host.example/x: it is not a valid address"),
        ("https://", "it is not a valid address"),
    ],
)
def test_a_malformed_address_is_refused(address, message):
    with pytest.raises(LossDoctorError, match=message):
        loss_doctor.scan(address)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://me:p@ss@host/a@b.log", "https://***@host/a@b.log"),
        ("https://me@corp:a/b@c@host/x", "https://***@host/x"),
        ("https://host/x.log;token=abc", "https://host/x.log;***"),
        ("sftp://token@host:22/x", "sftp://***@host:22/x"),
        ("https://host/x.log?sv=1&se=2&odd=3#L5", "https://host/x.log?***#L5"),
        ("https://host/x.log#access_token=abc", "https://host/x.log#***"),
        ("https://host:8080/a@b.log", None),
        ("hf://org/model@main/runs", None),
        ("https://wandb.ai/team/proj?nw=nwuserme", None),
        ("what?.log", None),
    ],
)
def test_an_address_is_shown_without_credentials(address, expected):
    assert shown(address) == (expected or address)


@pytest.mark.parametrize(
    ("address", "module", "command"),
    [
        ("mlflow://abc", "mlflow", "pip install mlflow-skinny"),
        ("wandb://a/b", "wandb", "pip install wandb"),
        ("s3://a/b", "fsspec", "pip install s3fs"),
        ("gs://a/b", "fsspec", r'pip install gcsfs`, or `pip install ".\[gcs\]"'),
        ("hf://a/b", "fsspec", "pip install huggingface-hub"),
    ],
)
def test_a_missing_client_gives_the_command_that_installs_it(monkeypatch, address, module, command):
    for name in (module, *(name for name in sys.modules if name.startswith(f"{module}."))):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(LossDoctorError, match=command):
        loss_doctor.scan(address)


def test_a_local_file_loads_nothing_for_addresses():
    code = "import sys, loss_doctor.cli.app; loss_doctor.scan(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, SAMPLES / "nan.log"], text=True).split()
    assert not {"loss_doctor.sources.remote", "http.client", "ssl", "sqlite3"} & set(loaded)


@pytest.mark.parametrize(
    "address", ["mlflow://abc", "s3://b/k", "https://a.example/x.log", "https://ours.example/mlflow/#/experiments/7"]
)
def test_a_settings_file_may_name_an_address(tmp_path, address):
    config = write(tmp_path, f'baseline = ["{address}", "good.log"]', "ci/lossdoctor.toml")
    assert load_settings(config).baseline == (address, str(tmp_path / "ci/good.log"))


@pytest.mark.parametrize(
    "address",
    [
        "https://theirs.example/#/experiments/7",
        "sftp://theirs.example/x",
        "abfs://c@theirs/x",
        "s3://b/k::sftp://theirs.example/x",
    ],
)
def test_a_settings_file_may_not_choose_who_gets_a_login(tmp_path, address):
    with pytest.raises(LossDoctorError, match="could send your login to a host that this file chooses"):
        load_settings(write(tmp_path, f'baseline = "{address}"', "lossdoctor.toml"))


@pytest.mark.parametrize("uri", ["", "mlruns", "file://{}/mlruns", "sqlite:///a.db", "sqlite:///{}/a.db?timeout=5"])
def test_an_mlflow_store_on_disk_is_read_without_the_client(tmp_path, monkeypatch, uri):
    runs = (("a", 1, 3.0), ("b", 1, 2.0), ("c", 2, 1.0))
    for run, experiment, loss in runs:
        write(tmp_path, f"name: '{experiment}''s'\n", f"mlruns/{experiment}/meta.yaml")
        write(tmp_path, "status: 3\n", f"mlruns/{experiment}/{run}/meta.yaml")
        write(tmp_path, f"1700000000000 {loss} 1\n", f"mlruns/{experiment}/{run}/metrics/loss")
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("""
            CREATE TABLE experiments AS SELECT 1 experiment_id, '1''s' name;
            CREATE TABLE runs (run_uuid, experiment_id, name, status, start_time, lifecycle_stage DEFAULT 'active');
            CREATE TABLE metrics (run_uuid, value, key DEFAULT 'loss', timestamp DEFAULT 1, step DEFAULT 1, is_nan);
            CREATE TABLE params (key, value, run_uuid);
        """)
        database.executemany("INSERT INTO runs (run_uuid, experiment_id) VALUES (?, ?)", (run[:2] for run in runs))
        database.executemany("INSERT INTO metrics (run_uuid, value) VALUES (?, ?)", (run[::2] for run in runs))
        database.commit()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(tmp_path))
    assert [run.loss.first for run in loss_doctor.scan("mlflow://experiment/1's")] == [3, 2]
    (run,) = loss_doctor.scan("mlflow://c")
    assert (run.loss.first, run.name.partition(": ")[0]) == (1, "mlflow://c")
    with pytest.raises(LossDoctorError, match="has no such run"):
        loss_doctor.scan("mlflow://d")


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("", "set MLFLOW_TRACKING_URI"),
        ("sqlite:///gone.db", "does not exist"),
        ("postgresql+psycopg2://a:b@c/d", "may migrate"),
    ],
)
def test_no_mlflow_store_is_ever_made(tmp_path, monkeypatch, uri, message):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(LossDoctorError, match=message):
        loss_doctor.scan("mlflow://abc")
    assert not list(tmp_path.iterdir())
