"""MLflow's local stores while they grow."""

import sqlite3
from contextlib import closing

import pytest
from helpers import scan_one, write

from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.mlflow import MlflowDatabaseReader, MlflowFileReader
from loss_doctor.readers.records import distinct_names

SCHEMA = """
    CREATE TABLE runs (run_uuid, name, status, lifecycle_stage, start_time);
    CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan);
    CREATE TABLE params (key, value, run_uuid);
    INSERT INTO runs VALUES ('a', 'one', 'RUNNING', 'active', 1), ('b', 'two', 'RUNNING', 'active', 2);
    INSERT INTO metrics VALUES ('loss', 3, 1000, 'a', 1, 0), ('loss', 4, 1000, 'b', 1, 0);
"""


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def logs_after_poll(reader):
    reader.poll(final=False)
    return reader.logs()


def losses(log):
    return log.column("loss").value.tolist()


@pytest.fixture(params=["DELETE", "WAL"])
def store(tmp_path, request):
    execute(tmp_path / "mlflow.db", f"PRAGMA journal_mode = {request.param}; {SCHEMA}")
    return tmp_path / "mlflow.db"


def test_only_the_run_that_changed_is_a_new_log(store):
    reader = MlflowDatabaseReader([store], ReadOptions())
    first, second = logs_after_poll(reader)
    assert not reader.poll(final=False)
    # The change to an old row would show if the table were read again.
    execute(
        store, "UPDATE metrics SET value = 9 WHERE rowid = 1; INSERT INTO metrics VALUES ('loss', 2, 2000, 'a', 2, 0)"
    )
    grown, same = logs_after_poll(reader)
    assert (losses(first), losses(grown), same) == ([3], [3, 2], second)
    execute(store, "UPDATE runs SET status = 'FINISHED' WHERE run_uuid = 'b'")
    same, ended = logs_after_poll(reader)
    assert (same, [event.kind for event in ended.events]) == (grown, ["closed"])
    assert list(store.parent.iterdir()) == [store]


def test_a_point_that_comes_late_takes_its_place_in_time(store):
    reader = MlflowDatabaseReader([store], ReadOptions())
    logs_after_poll(reader)
    execute(store, "INSERT INTO metrics VALUES ('loss', 5, 500, 'a', 0, 0)")
    assert losses(logs_after_poll(reader)[0]) == [5, 3]


def test_rows_that_take_the_numbers_of_deleted_ones_are_not_missed(store):
    reader = MlflowDatabaseReader([store], ReadOptions())
    logs_after_poll(reader)
    execute(store, "DELETE FROM metrics WHERE run_uuid = 'b'; DELETE FROM runs WHERE run_uuid = 'b'")
    execute(store, "INSERT INTO metrics VALUES ('loss', 2, 2000, 'a', 2, 0)")
    assert list(map(losses, logs_after_poll(reader))) == [[3, 2]]


def test_rows_that_are_still_in_the_write_ahead_log_are_read(store):
    with closing(sqlite3.connect(store)) as writer:
        writer.executescript("INSERT INTO metrics VALUES ('loss', 2, 2000, 'a', 2, 0)")
        assert losses(logs_after_poll(MlflowDatabaseReader([store], ReadOptions()))[0]) == [3, 2]


def test_params_get_their_types_back(store):
    params = {"lr": "1e-05", "layers": "12", "amp": "True", "clip": "None", "data": "007", "hash": "12e45678"}
    execute(store, "".join(f"INSERT INTO params VALUES ('{key}', '{value}', 'a');" for key, value in params.items()))
    first, second = logs_after_poll(MlflowDatabaseReader([store], ReadOptions()))
    assert first.hyperparameters == params | {"lr": 1e-5, "layers": 12, "amp": True, "clip": None}
    assert not second.hyperparameters


def test_only_names_that_repeat_get_an_id():
    names = {"0123456789": "a", "abcdefghij": "a", "x": "b", "y": "", "12345678-1": "c", "12345678-2": "c"}
    told = ["a (01234567)", "a (abcdefgh)", "b", "y", "c (12345678-1)", "c (12345678-2)"]
    assert list(distinct_names(names).values()) == told


def test_metric_files_are_read_once_and_whole_lines_at_a_time(tmp_path):
    first = "".join(f"170000000{n}000 {9 - n} {n}\n" for n in range(3))
    file = write(tmp_path, first, "abc/metrics/loss")
    read = []
    write(tmp_path, "status: 1\n", "abc/meta.yaml")
    write(tmp_path, "0.1", "abc/params/optimizer/lr")
    reader = MlflowFileReader([file], ReadOptions(on_bytes=read.append))
    (log,) = logs_after_poll(reader)
    assert (log.hyperparameters, reader.poll(final=False)) == ({"optimizer/lr": 0.1}, False)
    for more, expected in (("1700000003000 6.", [9, 8, 7]), ("5 3\n", [9, 8, 7, 6.5])):
        assert reader.logs() == [log]
        with file.open("a") as metric:
            metric.write(more)
        assert losses(logs_after_poll(reader)[0]) == expected
    assert sum(read) == file.stat().st_size
    write(tmp_path, "status: 5\nend_time: 1\n", "abc/meta.yaml")
    assert [event.kind for event in logs_after_poll(reader)[0].events] == ["interrupt"]
    file.write_text("1700000009000 1 0\n")
    assert losses(logs_after_poll(reader)[0]) == [1]


@pytest.mark.parametrize(("end", "points"), [("nan 13", 3), ("nan 1", 2), ("na", 2)])
def test_a_last_line_with_no_line_end_is_read_or_mentioned(tmp_path, end, points):
    diagnosis = scan_one(write(tmp_path, f"1700000000000 3 11\n1700000001000 2 12\n1700000002000 {end}", "loss"))
    notices = ("The last line of loss is cut off and was left out.",) if points == 2 else ()
    assert (diagnosis.loss.points, diagnosis.notices) == (points, notices)
