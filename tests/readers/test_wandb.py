import struct

import pytest
from helpers import (
    NAN,
    alarms,
    falling,
    field,
    finding,
    lines,
    scan_one,
    steps,
    traceback_of,
    values,
    wandb_console,
    wandb_exit,
    wandb_file,
    wandb_row,
    write,
)


def history(losses, first=0):
    return [wandb_row({"_step": first + n, "loss": loss}) for n, loss in enumerate(losses)]


@pytest.mark.parametrize(
    "records",
    [
        [wandb_row({"train.loss": loss, "_step": n}) for n, loss in enumerate([3, 2.5, NAN])],
        [wandb_row({"train": {"loss": loss}, "_step": n}, old=True) for n, loss in enumerate([3, 2.5, NAN])],
    ],
)
def test_nested_keys_new_and_old(scan, records):
    diagnosis = scan(wandb_file(records))
    assert (diagnosis.loss.name, steps(diagnosis), alarms(diagnosis)) == (
        "train.loss",
        [0, 1, 2],
        [("nan", "error", 2)],
    )


def test_typed_values(scan):
    typed = [b"\x31" + struct.pack("<d", 2.5), field(5, 4), field(5, 1)]
    assert values(scan(wandb_file(field(2, field(1, field(2, "loss") + value)) for value in typed))) == [2.5, 2, -1]


def test_the_trainers_step_beats_wandbs_own(scan):
    rows = [wandb_row({"_step": n, "train/global_step": 10 * n + 10, "train/loss": 3 - n}) for n in range(3)]
    assert steps(scan(wandb_file(rows))) == [10, 20, 30]


def test_nulls_are_nan_only_where_they_take_over(scan):
    assert alarms(scan(wandb_file(history([3, 2, None, None, None])))) == [("nan", "error", 2)]
    assert alarms(scan(wandb_file(history([3, None, 2, None, None, None])))) == []


def test_console_writes_are_joined_for_each_stream(scan):
    text = traceback_of("ValueError: bad batch")
    writes = [wandb_console(text[:-8], 0), wandb_console("other\n"), wandb_console(text[-8:], 0)]
    crash = finding(scan(wandb_file([*history([3, 2, 1]), *writes, wandb_exit(1)])), "crash")
    assert crash.message == "The job died after step 2: ValueError: bad batch"


@pytest.mark.parametrize(("status", "verdict"), [(0, "healthy"), (1, "failed"), (255, "healthy"), (-9, "failed")])
def test_exit_code(scan, status, verdict):
    assert scan(wandb_file([*history([3, 2, 1]), wandb_exit(status)])).verdict == verdict


def test_config_gives_facts(scan):
    settings = [field(1, field(1, key) + field(16, value)) for key, value in (("fp16", "true"), ("model", '"t5-base"'))]
    diagnosis = scan(wandb_file([field(5, b"".join(settings)), *history([NAN])]))
    assert diagnosis.findings[0].causes[0].name == "t5-in-fp16"


def test_falls_back_on_the_console(scan):
    diagnosis = scan(wandb_file([wandb_console(lines([3, 2, 1]))]))
    assert (values(diagnosis), "console" in diagnosis.notices[0]) == ([3, 2, 1], True)


def test_records_across_blocks_and_damage(scan):
    losses = falling(3000).tolist()
    data = bytearray(wandb_file([*history(losses[:9]), field(7, bytes(70_000)), *history(losses[9:], first=9)]))
    assert values(scan(bytes(data))) == losses
    data[100_000] ^= 1
    diagnosis = scan(bytes(data))
    assert (diagnosis.loss.points, diagnosis.loss.last, "damaged" in diagnosis.notices[0]) == (2999, losses[-1], True)


def test_a_resumed_run_is_one_run(tmp_path):
    write(tmp_path, wandb_file(history([3, 2])), "wandb/run-20250101_000000-a/run-a.wandb")
    write(tmp_path, wandb_file(history([1], first=2)), "wandb/run-20250102_000000-a/run-a.wandb")
    assert values(scan_one(tmp_path / "wandb")) == [3, 2, 1]
