"""Trackers' newer files, log services' exports, and trainers' tables."""

import csv
import io
import json
import struct

import pytest
from helpers import NAN, alarms, falling, field, finding, lines, steps, traceback_of, values, wandb_file, write

import loss_doctor
from loss_doctor import LossDoctorError
from loss_doctor.model.series import Role

LOSSES = falling(40).round(4).tolist()
CONSOLE = ("Starting training\n" + lines(LOSSES) + traceback_of("KeyError: 'ids'")).splitlines()
STAMPS = [f"2026-03-01T10:{n // 60:02}:{n % 60:02}Z" for n in range(len(CONSOLE))]


def as_csv(records):
    text = io.StringIO()
    table = csv.DictWriter(text, records[0])
    table.writeheader()
    table.writerows(records)
    return text.getvalue()


@pytest.mark.parametrize(
    "export",
    [
        lambda records: "".join(json.dumps(record) + "\n" for record in records),
        lambda records: "".join(json.dumps({"at": record["at"], "payload": {"text": record["body"]}}) + "\n" for record in records),
        lambda records: json.dumps(records[::-1], indent=1),
        lambda records: json.dumps({"events": records}),
        as_csv,
        lambda records: as_csv(records[::-1]),
    ],
    ids=["lines", "nested", "newest first", "under a key", "table", "table, newest first"],
)  # fmt: skip
def test_console_lines_in_any_log_services_export(scan, export):
    command = "python train.py --config configs/a_long_name.yaml --resume none"
    records = [{"at": stamp, "command": command, "body": line} for stamp, line in zip(STAMPS, CONSOLE, strict=True)]
    diagnosis = scan(export(records), name="export")
    assert (values(diagnosis), finding(diagnosis, "crash").step) == (LOSSES, 40)


def test_generated_text_beside_a_loss_is_no_console(scan):
    sample = "Here is the error:\n" + traceback_of("KeyError: 1")
    records = ({"time": stamp, "loss": loss, "sample": sample} for stamp, loss in zip(STAMPS, LOSSES, strict=False))
    assert scan("".join(json.dumps(record) + "\n" for record in records)).verdict == "healthy"


@pytest.mark.parametrize("escape", ["#033", "", "^[", "\\x1b", "\\u001b", "␛"])
def test_colour_codes_that_lost_their_escape(scan, escape):
    text = "".join(f"[5m 30s] step {escape}[1;36m{n}{escape}[0m loss {escape}[32m{x}{escape}[0m\n" for n, x in enumerate(LOSSES))  # fmt: skip
    assert (values(scan(text)), steps(scan(text))) == (LOSSES, list(range(40)))


def test_a_notebook_whose_cells_come_last_and_whose_table_is_odd(scan):
    outputs = [{"name": "stdout", "text": lines(LOSSES)}, {"data": {"text/html": "<table><td>a <![ b</td></table>"}}]
    notebook = {"nbformat": 4, "nbformat_minor": 0, "metadata": {"widgets": "x" * 99_999}, "cells": [{"outputs": outputs}]}  # fmt: skip
    assert values(scan(json.dumps(notebook, indent=1), name="saved")) == LOSSES


def swanlab_file(losses, ending=b"", version=2):
    scalars = (field(1, "loss") + field(2, n) + field(5, b"\x09" + struct.pack("<d", x)) for n, x in enumerate(losses))
    records = [field(13, scalar) for scalar in scalars]
    if ending:
        records.append(field(11, ending))
    return b":SWL\xd6\xe1" + bytes([version]) + wandb_file(records)[7:]


def test_swanlabs_protobuf_records(scan):
    assert alarms(scan(swanlab_file([*LOSSES, NAN], field(1, 1)))) == [("nan", "error", 40)]
    crashed = scan(swanlab_file(LOSSES, field(1, 2) + field(2, traceback_of("KeyError: 'ids'"))))
    assert (values(crashed), "KeyError" in finding(crashed, "crash").message) == (LOSSES, True)
    with pytest.raises(LossDoctorError, match="newer SwanLab"):
        scan(swanlab_file(LOSSES, version=3))


def test_trackios_fragments_are_joined_by_run(tmp_path):
    for writer, losses in {"good": LOSSES, "bad": [*LOSSES[:39], "NaN"]}.items():
        entry = {"v": 1, "kind": "metric", "project": "p", "run": writer, "run_id": writer * 8}
        rows = [json.dumps(entry | {"metrics": {"loss": x}, "step": n, "timestamp": STAMPS[n]}) for n, x in enumerate(losses)]  # fmt: skip
        for part in range(4):
            write(tmp_path, "\n".join(rows[10 * part : 10 * part + 10]) + "\n", f"inbox/{writer}/{part:08}.jsonl")
    runs = [(run.name, run.verdict, run.loss.points) for run in loss_doctor.scan("inbox")]
    assert runs == [("inbox: bad", "failed", 40), ("inbox: good", "healthy", 40)]


@pytest.mark.parametrize(("skipped", "rule", "points"), [(0, "zero-loss", 60), (1, "loss-scale", 40)])
def test_megatrons_zero_is_a_placeholder_only_on_a_skipped_step(scan, skipped, rule, points):
    row = " iteration {}/ 60 | lm loss: {:.6E} | loss scale: {} | number of skipped iterations: {} |\n"
    text = "".join(row.format(n + 1, x, 2.0**20, 0) for n, x in enumerate(LOSSES))
    text += "".join(row.format(41 + n, 0, 2.0 ** (19 - n * skipped), skipped) for n in range(20))
    diagnosis = scan(text)
    assert (alarms(diagnosis)[0][0], diagnosis.loss.points, diagnosis.notices) == (rule, points, ())


def test_yolov5s_rows_cut_by_a_narrow_terminal(scan):
    header = "     Epoch   gpu_mem       box       obj       cls     total    labels  img_size\n"
    row = "     {}/39     2.31G   0.02981   0.02003   0.02934   {}        67\n         all   580   580   0.5   0.55   {:.3f}   0.3\n"
    diagnosis = scan("".join(header + row.format(n, x, 0.9 - x / 6) for n, x in enumerate(LOSSES)))
    assert (values(diagnosis), len(diagnosis._run.first(Role.SCORE))) == (LOSSES, 40)


def test_a_chart_export_whose_extremes_were_deleted(tmp_path):
    rows = "".join(f"{n},{x},{'NaN' if n > 30 else x}\n" for n, x in enumerate(LOSSES))
    runs = loss_doctor.scan(write(tmp_path, "Step,a - loss,b - loss\n" + rows, "chart.csv"))
    assert [run.verdict for run in runs] == ["healthy", "failed"]


def test_a_quoted_number_in_a_tuple(scan):
    assert values(scan("".join(f"('train_loss:', '{x}', 'time:', 2.5)\n" for x in LOSSES))) == LOSSES


def test_a_falling_number_on_other_lines_does_not_turn_the_log_over(scan):
    assert (
        values(scan("".join(f"epoch {n} loss {x}\nrate after update {40 - n}\n" for n, x in enumerate(LOSSES))))
        == LOSSES
    )
