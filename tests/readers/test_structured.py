import gzip
import hashlib
import json
import math
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from helpers import NAN, alarms, falling, scan_one, steps, traceback_of, values, wandb_file, write

import loss_doctor
from loss_doctor.model.series import Role
from loss_doctor.readers import csv_table
from loss_doctor.readers.base import ReadOptions


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("epoch,step,train_loss_step,train_loss_epoch,val_loss\n0,1,3.0,,\n0,1,,,9\n0,2,2.0,,\n0,2,,2.5,\n0,3,1.0,,\n",
         "train_loss_step"),
        ("  epoch,  train/box_loss,  train/cls_loss,  val/box_loss\n 1, 3, 7, 9\n 2, 2, 7, 9\n 3, 1, 6, 9\n", "train/box_loss"),
        (",_step,train/loss\n0,0,\n1,1,3\n2,2,2\n3,3,1\n", "train/loss"),
        ("Wall time,Step,Value\n1.7e9,1,3\n1.7e9,2,2\n1.7e9,3,1\n", "Value"),
        ("step\tloss\n1\t1\t3\n2\t2\t2\n3\t3\t1\n", "loss"),
        ("# step loss acc\n1 3.0 0.1\n2 2.0 0.2\n3 1.0 0.3\n", "loss"),
        ("epoch,variable,value\n1,loss,3\n1,val_loss,9\n2,loss,2\n3,loss,1\n", "loss"),
        ('{"loss": {"steps": [1, 2, 3], "values": [3, 2, 1]}}', "loss"),
        ('{"loss": [[1, 3], [2, 2], [3, 1]]}', "loss"),
        ('{"1": {"loss": 3}, "2": {"loss": 2}, "3": {"loss": 1}}', "loss"),
        ("step,split,loss\n1,train,3\n1,val,9\n2,train,2\n3,train,1\n", "loss"),
        ("step,tag,value\n1,loss,3\n1,acc,0.1\n2,loss,2\n3,loss,1\n", "loss"),
        ('step,loss\n1,"tensor(3., device=\'cuda:0\')"\n2,tensor(2.0)\n3,[1.0]\n', "loss"),
        ("[[1.7e9, 1, 3.0], [1.7e9, 2, 2.0], [1.7e9, 3, 1.0]]", "Value"),
        ('{"epoch": [1, 2, 3], "loss": [3, 2, 1], "val_loss": [9, 9, 9]}', "loss"),
        ('[{"step": 1, "loss": 3}, {"step": 2, "loss": 2}, {"step": 3, "loss": 1}]', "loss"),
        ('{"lm loss": {"start_step": 1, "values": {"1": 3.0, "2": 2.0, "3": 1.0, "4": "nan"}}}', "lm loss"),
        ("".join(f'{{"iteration": {n}, "loss_cls": 9, "total_loss": {4 - n}}}\n' for n in (1, 2, 3)), "total_loss"),
        ("".join(f'{{"current_steps": {n}, "total_steps": 3, "loss": "{4 - n}"}}\n' for n in (1, 2, 3)), "loss"),
        ("".join(f'{{"loss": {4 - n}, "step": {n}}}\n{{"loss": null, "top1": 5, "step": 1}}\n' for n in (1, 2, 3)), "loss"),
    ],
)  # fmt: skip
def test_tables_and_documents(scan, content, name):
    diagnosis = scan(content, name="data")
    assert (diagnosis.loss.name, values(diagnosis), steps(diagnosis)) == (name, [3, 2, 1], [1, 2, 3])
    assert diagnosis.verdict != "failed"


@pytest.mark.parametrize("header", ["step,loss,Class 1,top 5", "step,Loss 1,a,b", "step,lr=0.1 - loss,a,b"])
def test_names_may_hold_digits(scan, header):
    assert values(scan(f"{header}\n1,3,0,0\n2,2,0,0\n3,1,0,0\n")) == [3, 2, 1]


def test_a_bare_column_goes_by_its_files_name(scan):
    assert values(scan("3.5\n2.5\n2.0\n1.5\n1.0\n", name="loss_log.txt")) == [3.5, 2.5, 2, 1.5, 1]
    accuracy = scan("0.1\n0.5\n0.7\n0.8\n0.9\n", name="accuracy.txt")
    assert (accuracy.loss, accuracy.summary) == (None, "accuracy rose from 0.1 to 0.9 and was still rising.")


def test_a_download_of_another_tag_is_no_loss(scan):
    with pytest.raises(loss_doctor.LossDoctorError, match="accuracy"):
        scan("Wall time,Step,Value\n1.7e9,1,0.1\n1.7e9,2,0.9\n", name="run-a-tag-accuracy.csv")


def test_cells_that_are_no_numbers_are_not_passed_over_in_silence(scan):
    rows = [f"{n},{loss}" for n, loss in enumerate(falling(30))]
    assert "'oops'" in scan("\n".join(["step,loss", *rows, "30,oops\n"])).notices[0]
    with pytest.raises(loss_doctor.LossDoctorError, match="with no number"):
        scan("\n".join(["step,loss", *rows, *["31,1.5 pts"] * 20, ""]))


def test_trainer_state_summary_is_no_reading(scan):
    history = [{"loss": 3, "step": 1}, {"loss": 2, "step": 2}, {"train_loss": 2.5, "train_runtime": 1, "step": 2}]
    diagnosis = scan(json.dumps({"log_history": history}))
    assert (values(diagnosis), diagnosis._run.with_role(Role.LOSS), diagnosis._run.finished) == ([3, 2], [], True)


def test_a_chart_export_gives_each_run_and_its_peaks(tmp_path):
    header = ["Step", *(f"{run} - loss{suffix}" for run in ("a - b", "short") for suffix in ("", "__MIN", "__MAX"))]
    rows = [
        [n, loss, loss, loss * (9 if n == 70 else 1.01), *([loss if n < 30 else ""] * 3)]
        for n, loss in enumerate(falling(100))
    ]
    path = write(tmp_path, "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in (header, *rows)))
    found = [(run.name.rpartition(": ")[2], run.loss.points, alarms(run)) for run in loss_doctor.scan(path)]
    assert found == [("a - b", 100, [("spike", "warning", 70)]), ("short", 30, [])]


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_parquet"])
def test_a_column_may_name_the_runs(tmp_path, writer):
    table = pl.DataFrame({"run_id": ["r1", "r2"] * 3, "_step": [0.0, 0, 1, 1, 2, 2], "loss": [3.0, 6, 2, 5, None, 4]})
    getattr(table, writer)(tmp_path / "data")
    assert [values(run) for run in loss_doctor.scan(tmp_path / "data")] == [[3, 2], [6, 5, 4]]


def test_parquet_keeps_nan_apart_from_null_and_opens_structs(tmp_path):
    pl.DataFrame({"_step": [0, 1, 2], "train": [{"loss": 2.0}, {"loss": None}, {"loss": NAN}]}).write_parquet(
        tmp_path / "h"
    )
    diagnosis = scan_one(tmp_path / "h")
    assert (diagnosis.loss.name, steps(diagnosis), alarms(diagnosis)) == ("train.loss", [0, 2], [("nan", "error", 1)])


def test_a_compressed_parquet_file_reads_as_the_plain_one(tmp_path):
    pl.DataFrame({"loss": [3.0, 2.0, 1.0]}).write_parquet(tmp_path / "h")
    assert values(scan_one(write(tmp_path, gzip.compress((tmp_path / "h").read_bytes()), "h.parquet.gz"))) == [3, 2, 1]


def test_mlflow_files(tmp_path):
    write(tmp_path, "status: 3\n", "mlruns/1/abc/meta.yaml")
    write(tmp_path, "1700000000000 2.5 1\n1700000001000 nan 2\n", "mlruns/1/abc/metrics/train/loss")
    write(tmp_path, "1700000001000 2.0 2\n", "mlruns/1/abc/metrics/val/loss")
    write(tmp_path, "me", "mlruns/1/abc/tags/mlflow.user")
    diagnosis = scan_one(tmp_path / "mlruns")
    assert (diagnosis.loss.name, steps(diagnosis), alarms(diagnosis)) == ("train/loss", [1, 2], [("nan", "error", 1)])


def test_mlflow_database_is_read_and_not_touched(tmp_path):
    path = tmp_path / "store ?.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE runs (run_uuid, name, status, lifecycle_stage, start_time);
            CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan);
            CREATE TABLE params (key, value, run_uuid);
            INSERT INTO runs VALUES ('a', 'first', 'FINISHED', 'active', 1), ('b', 'gone', 'FINISHED', 'deleted', 2);
            INSERT INTO metrics VALUES ('loss', 0, 3000, 'a', 3, 1), ('loss', 2.5, 1000, 'a', 1, 0),
                ('loss', 1.7976931348623157e308, 2000, 'a', 2, 0), ('loss', 1, 1000, 'b', 1, 0);
        """)
    before = hashlib.sha256(path.read_bytes()).digest()
    assert values(scan_one(path)) == pytest.approx([2.5, math.inf, NAN], nan_ok=True)
    assert (hashlib.sha256(path.read_bytes()).digest(), list(tmp_path.iterdir())) == (before, [path])


def test_a_loss_that_goes_empty_to_the_end_is_said(scan):
    rows = "".join(f"{n},{loss if n < 60 else ''}\n" for n, loss in enumerate(falling(100)))
    assert scan("step,loss\n" + rows).notices[0].startswith("loss stops at step 59, but the log goes on to 99 or more.")


def test_dvclive(tmp_path):
    write(tmp_path, "step\tloss\n0\t2.5\n1\t2.0\n2\tnan\n", "dvclive/plots/metrics/train/loss.tsv")
    write(tmp_path, "timestamp\tstep\tloss\n1700000000000\t1\t2.25\n", "dvclive/plots/metrics/eval/loss.tsv")
    write(tmp_path, '{\n "step": 2,\n "train": {"loss": 2.0}\n}', "dvclive/metrics.json")
    diagnosis = scan_one(tmp_path / "dvclive")
    assert (diagnosis.loss.name, alarms(diagnosis)) == ("train/loss", [("nan", "error", 2)])
    assert diagnosis._run.first(Role.EVAL_LOSS).step.tolist() == [1]


def test_swanlab(scan):
    scalars = [{"data": {"key": "loss", "step": n, "metric": {"data": x}}} for n, x in enumerate([2.5, 2.0, "NaN"])]
    data = wandb_file(json.dumps(record).encode() for record in scalars)
    assert alarms(scan(b":SWL\xd6\xe1\x01" + data[7:])) == [("nan", "error", 2)]


def test_a_second_header_with_other_columns(scan):
    text = "step,loss\n1,3.5\n2,2.5\n3,2.0\nstep,acc,loss\n4,0.3,1.5\n5,0.4,1.0\n"
    assert values(scan(text)) == [3.5, 2.5, 2, 1.5, 1]


@pytest.mark.parametrize("marks", [{"lifecycle_stage": "deleted"}, {"model_id": "m-1"}])
def test_mlflows_deleted_runs_and_models_are_no_runs(tmp_path, marks):
    for run, meta, loss in (("a", {"status": 3}, "2.5"), ("b", marks, "nan")):
        write(tmp_path, "".join(f"{key}: {value}\n" for key, value in meta.items()), f"mlruns/1/{run}/meta.yaml")
        write(tmp_path, f"1700000000000 {loss} 1\n", f"mlruns/1/{run}/metrics/loss")
    assert scan_one(tmp_path / "mlruns").verdict == "healthy"


@pytest.mark.parametrize("odd", [{}, {"late_loss": NAN}, {"late_loss": 1.5}, {"note": "text"}])
def test_long_wide_json_lines_lose_no_key(scan, odd):
    rows = [{"step": n, "loss": x, **{f"w{k}/norm": x**-k for k in range(200)}} for n, x in enumerate(falling(500))]
    rows[250] |= odd
    run = scan("".join(json.dumps(row) + "\n" for row in rows))._run
    assert run.loss.value.tolist() == falling(500).tolist()
    assert len(run.others) == (201 if "late_loss" in odd else 200)


def test_a_crash_belongs_to_the_run_that_was_writing(tmp_path):
    rows = "".join(json.dumps({"run": run, "step": n, "loss": 3 - n / 9}) + "\n" for run in "ab" for n in range(9))
    runs = loss_doctor.scan(write(tmp_path, rows + traceback_of("ValueError: x")))
    assert [run.verdict for run in runs] == ["healthy", "failed"]


def test_a_line_of_invalid_json_is_said(scan):
    rows = [json.dumps({"step": n, "loss": 9 - n}) for n in range(8)]
    rows[5] = rows[5][:-1] + ",}"
    assert scan("\n".join(rows) + "\n").notices == ("Left out 1 line of invalid JSON, the first being line 6.",)


@pytest.mark.parametrize("odd_row", ["7,,1e-3\r", "7,.5,+2.", "7,1e999,", "7,1-2,3", "7,2", "7,2,3,4", "", "7,nan,1_0"])
def test_a_short_table_reads_as_a_long_one_would(tmp_path, monkeypatch, odd_row):
    rows = [f"{step},{loss},0.1" for step, loss in enumerate(falling(40))]
    path = write(tmp_path, "\n".join(["step,loss,lr", *rows, odd_row, *rows, ""]), "run.csv")

    def read():
        reader = csv_table.CsvReader([path], ReadOptions())
        reader.poll(final=True)
        (log,) = reader.logs()
        return repr(
            [(column.name, column.row.tolist(), column.value.tolist()) for column in log.columns]
        ), log.origin.line.tolist()

    short = read()
    monkeypatch.setattr(csv_table, "_BYTES_WORTH_POLARS", 0)
    assert short == read()
