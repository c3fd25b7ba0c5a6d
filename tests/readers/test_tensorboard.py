import math

import numpy as np
import pytest
from helpers import NAN, SAMPLES, alarms, event_file, event_record, falling, scan_one, steps, values, write
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from loss_doctor.model.series import Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.tensorboard import TensorBoardReader

NAME = "events.out.tfevents.1.host"


def curve(losses, first=1, tag="loss"):
    return [(tag, first + n, float(loss)) for n, loss in enumerate(losses)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_tbparse(tmp_path, seed):
    from tbparse import SummaryReader

    rng = np.random.default_rng(seed)
    tags = ["loss", "a" * 200, "é/ü", *(f"layer{n}/norm" for n in range(40))]
    numbers = [*rng.normal(0, 1e3, 50).tolist(), NAN, math.inf, 0.0]
    written = np.cumsum(rng.integers(1, 10 ** rng.integers(1, 11, 900))).tolist()
    path = write(
        tmp_path, event_file((tags[rng.integers(43)], step, numbers[rng.integers(53)]) for step in written), NAME
    )
    reader = TensorBoardReader([path], ReadOptions())
    reader.poll(final=True)
    columns = {column.name: column for column in reader.logs()[0].columns}
    theirs = SummaryReader(str(path)).scalars
    assert {name for name in columns if not name.startswith("(")} == set(theirs["tag"])
    for tag, rows in theirs.groupby("tag"):
        np.testing.assert_array_equal(columns[tag].value, rows["value"])
        np.testing.assert_array_equal(columns["(step)"].on(columns[tag].row), rows["step"])


def test_tbparse_can_be_asked_for():
    ours, theirs = (scan_one(SAMPLES / "tensorboard-diverged", input_format=name) for name in (None, "tbparse"))
    assert (theirs.format, theirs.loss, alarms(theirs)) == ("tbparse", ours.loss, alarms(ours))


@pytest.mark.parametrize(
    "tensor",
    [
        TensorProto(dtype=1, float_val=[3.0]),
        TensorProto(dtype=1, tensor_content=np.float32(3).tobytes()),
        TensorProto(dtype=2, double_val=[3.0]),
        TensorProto(dtype=2, tensor_content=np.float64(3).tobytes()),
        TensorProto(dtype=3, int_val=[3]),
        TensorProto(dtype=9, int64_val=[3]),
        TensorProto(dtype=19, half_val=[0x4200]),
        TensorProto(dtype=14, half_val=[0x4040]),
    ],
)
def test_tensor_valued_scalars(scan, tensor):
    others = [TensorProto(dtype=7, string_val=[b"text"]), TensorProto(dtype=1, float_val=[1.0, 2.0])]
    diagnosis = scan(event_file([("loss", 0, tensor), *(("loss", 1, other) for other in others)]))
    assert (values(diagnosis), steps(diagnosis)) == ([3], [0])


def test_files_are_joined_in_the_order_they_were_written(tmp_path):
    losses = falling(100)
    write(tmp_path, event_file(curve([*losses[:60], NAN, NAN])), "tb/events.out.tfevents.9.z")
    write(tmp_path, event_file(curve(losses[50:], first=51), start=1.8e9), "tb/events.out.tfevents.10.a")
    diagnosis = scan_one(tmp_path / "tb")
    assert diagnosis.loss.points == 112
    assert [(found.rule, found.severity, found.index) for found in diagnosis.findings] == [
        ("nan", "warning", 60),
        ("restart", "info", 62),
    ]


def test_keras_folders_are_one_run(tmp_path):
    write(tmp_path, event_file(curve([3, 2, 1], tag="epoch_loss")), f"fit/train/{NAME}")
    write(tmp_path, event_file(curve([4, 5, 6], tag="epoch_loss"), start=1.7e9 + 0.05), f"fit/validation/{NAME}")
    diagnosis = scan_one(tmp_path / "fit")
    assert (values(diagnosis), diagnosis._run.first(Role.EVAL_LOSS).value.tolist()) == ([3, 2, 1], [4, 5, 6])


@pytest.mark.parametrize("offset", [0, 9, 20, -2])
def test_damage_costs_one_record_and_gives_a_notice(scan, offset):
    scalars = curve(falling(50))
    data = bytearray(event_file(scalars))
    start, end = len(event_file(scalars[:20])), len(event_file(scalars[:21]))  # of the record of step 21
    data[(end if offset < 0 else start) + offset] ^= 0x10
    diagnosis = scan(bytes(data))
    assert steps(diagnosis) == [step for step in range(1, 51) if step != 21]
    assert "damaged" in diagnosis.notices[0]


def test_a_cut_record_gives_a_notice(scan):
    diagnosis = scan(event_file(curve(falling(50)))[:-3])
    assert (diagnosis.loss.points, "cut off" in diagnosis.notices[0]) == (49, True)


def test_records_inside_a_large_record_are_not_read(scan):
    graph = Event(graph_def=event_file(curve([99.0] * 5)) * 9000).SerializeToString()
    diagnosis = scan(event_file(curve([3])) + event_record(graph) + event_file(curve([2], first=2)))
    assert (values(diagnosis), diagnosis.notices) == ([3, 2], ())
