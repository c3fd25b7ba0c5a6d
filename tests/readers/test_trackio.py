import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from helpers import alarms, falling, scan_one, steps

import loss_doctor
from loss_doctor.model.series import Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.trackio import TrackioReader


def insert(path, table, *rows):
    with closing(sqlite3.connect(path)) as database:
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        database.commit()


def stamp(seconds):
    return datetime.fromtimestamp(1.7e9 + seconds, UTC).isoformat()


def logged(run, losses, first=0, name="sunny-0"):
    return [(run, stamp(n), name, n, json.dumps({"train/loss": loss}).encode()) for n, loss in enumerate(losses, first)]


@pytest.fixture
def store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "project.db")) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE metrics (run_id TEXT, timestamp TEXT, run_name TEXT, step INTEGER, metrics TEXT);
            CREATE TABLE system_metrics (run_id TEXT, timestamp TEXT, run_name TEXT, metrics TEXT);
            CREATE TABLE configs (run_id TEXT, run_name TEXT, config TEXT);
        """)
    return tmp_path / "project.db"


def test_runs_of_one_name_with_settings_and_nan_and_nothing_left_behind(store):
    insert(store, "metrics", *logged("a1", falling(50)), *logged("b2", [*falling(30), *["NaN"] * 20]))
    insert(store, "configs", ("a1", "sunny-0", b'{"lr": 0.01, "_Username": "me"}'), ("c3", "unused", b"{}"))
    before = store.read_bytes()
    good, bad = loss_doctor.scan(store.parent)
    assert (good.name, good.format, good._run.hyperparameters) == (f"{store}: sunny-0 (a1)", "trackio", {"lr": 0.01})
    assert (alarms(good), alarms(bad)) == ([], [("nan", "error", 30)])
    assert (list(store.parent.iterdir()), store.read_bytes()) == ([store], before)


def test_records_stored_late_or_damaged(store):
    rows = logged("a", falling(20))
    insert(store, "metrics", *rows[10:], ("a", stamp(30), "sunny-0", 30, b'{"train/loss": '), *rows[:10])
    diagnosis = scan_one(store)
    assert (steps(diagnosis), diagnosis.notices) == (list(range(20)), ("1 damaged record(s) were skipped.",))


def test_system_metrics_take_the_step_that_follows(store):
    insert(store, "metrics", *logged("a", falling(50)))
    sample = b'{"gpu/0/utilization": 90, "gpu/0/allocated_memory": 2.5, "gpu/0/memory_utilization": 7}'
    insert(store, "system_metrics", *[("a", stamp(time), "sunny-0", sample) for time in (-5, 9.5, 19.5, 99)])
    run = scan_one(store)._run
    assert [(series.name, series.step.tolist()) for series in (run.first(Role.GPU_USE), run.first(Role.MEMORY))] == [
        ("system/gpu/0/utilization", [10, 20]),
        ("system/gpu/0/allocated_memory", [10, 20]),
    ]


def test_only_the_run_that_grew_is_a_new_log(store):
    insert(store, "metrics", *logged("a", [3.0, 2.0], name="a"), *logged("b", [4.0], name="b"))
    reader = TrackioReader([store], ReadOptions())
    reader.poll(final=False)
    _, still = reader.logs()
    insert(store, "metrics", *logged("a", [1.0], first=2, name="a"))
    assert reader.poll(final=False)
    grown, same = reader.logs()
    assert (grown.column("train/loss").value.tolist(), same) == ([3, 2, 1], still)


def test_a_database_with_a_damaged_page_is_refused(store):
    insert(store, "metrics", *logged("a1", falling(2000)))
    data = bytearray(store.read_bytes())
    data[8 * 4096 : 9 * 4096] = b"\xff" * 4096
    store.write_bytes(data)
    with pytest.raises(loss_doctor.LossDoctorError, match=r"damaged|malformed"):
        loss_doctor.scan(store)
