"""Any file gives a result or a clear error: never a crash, and never a reading that was not written."""

import gzip
import io
import json
import os
import struct
import time

import numpy as np
import polars as pl
import pytest
from helpers import cli, event_file, event_record, falling, lines, values, wandb_file, wandb_row, write

import loss_doctor
from loss_doctor import LossDoctorError
from loss_doctor.model import limits

LOSSES = falling(40).astype(np.float32).tolist()
ROWS = [{"step": n, "loss": loss} for n, loss in enumerate(LOSSES)]
PARQUET = io.BytesIO()
pl.DataFrame(ROWS).write_parquet(PARQUET, compression="uncompressed")
FILES = {
    "tensorboard": event_file(("loss", n, loss) for n, loss in enumerate(LOSSES)),
    "wandb": wandb_file(map(wandb_row, ROWS)),
    "text": "".join(f"step {n} loss {loss!r} lr 0.1\n" for n, loss in enumerate(LOSSES)).encode(),
    "csv": ("step,loss,lr\n" + "".join(f"{n},{loss!r},0.1\n" for n, loss in enumerate(LOSSES))).encode(),
    "jsonl": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
    "json": json.dumps({"log_history": ROWS}, indent=1).encode(),
    "parquet": PARQUET.getvalue(),
}
FILES["gzip"] = gzip.compress(FILES["text"])
CHECKSUMMED = ("tensorboard", "wandb", "gzip")


def readings(tmp_path, data):
    try:
        return [value for run in loss_doctor.scan(write(tmp_path, data)) if run.loss for value in values(run)]
    except LossDoctorError:
        return []


@pytest.mark.parametrize("kind", FILES)
def test_a_truncated_file_gives_a_prefix_of_its_readings(tmp_path, kind):
    data = FILES[kind]
    assert readings(tmp_path, data) == LOSSES
    for size in np.random.default_rng(0).integers(100, len(data), 120):
        found = readings(tmp_path, data[:size])
        assert found == LOSSES[: len(found)], size


@pytest.mark.parametrize("kind", FILES)
def test_a_flipped_byte_invents_nothing(tmp_path, kind):
    rng = np.random.default_rng(1)
    for offset, bit in zip(rng.integers(0, len(FILES[kind]), 120), rng.integers(0, 8, 120), strict=True):
        data = bytearray(FILES[kind])
        data[offset] ^= 1 << bit
        invented = set(readings(tmp_path, bytes(data))) - set(LOSSES)
        # With no checksum, a changed digit is what the log now says.
        if invented and kind == "gzip":  # damage that hides the end of the stream looks like a cut, with no checksum
            assert "cut off" in " ".join(loss_doctor.scan("run.log")[0].notices), (offset, bit)
        else:
            assert len(invented) <= (0 if kind in CHECKSUMMED else 1), (offset, bit)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: b"", "empty"),
        (lambda: np.random.default_rng(0).bytes(100_000), "binary"),
        (lambda: b"[" * 1_000_000, "nesting is past the limit of 100"),
        (lambda: b'{"loss": 1, "a": ' + b"[" * 50_000 + b"]" * 50_000 + b'}\n{"loss": 1}\n', "nesting"),
        (lambda: b"loss" * 5_000_000, "line 1 is past the limit of 16 MB"),
        (lambda: gzip.compress(bytes(1 << 24)) * 600, "past the limit"),
        (lambda: gzip.compress((b" " * 999_999 + b"\n") * 20) * 50, "expansion is past the limit"),
        (lambda: b"\x1f\x8b\x08" + bytes(range(200)), "cannot be unpacked"),
        (lambda: huge_header(), "a record of 1,152,921,504,606,846,976 bytes"),
        (lambda: b":W&B\xe1\xbe\x00" + np.random.default_rng(0).bytes(200_000), "no sound record"),
        (lambda: b"PAR1 and no more", "damaged parquet"),
        (lambda: b"SQLite format 3\0" + bytes(100), "MLflow"),
        (lambda: b"Dear diary, today I trained hard.\n", "no training loss"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, reason):
    with pytest.raises(LossDoctorError, match=rf"odd\.dat: .*{reason}"):
        loss_doctor.scan(write(tmp_path, content(), "odd.dat"))


def huge_header():
    length = struct.pack("<Q", 1 << 60)
    return length + event_record(length)[-4:] + bytes(50)


@pytest.mark.parametrize(("limit", "line"), [("SERIES", "{}_loss: 1\n"), ("LINE_SHAPES", "{} | loss: 1\n")])
def test_limits_on_variety(tmp_path, monkeypatch, limit, line):
    monkeypatch.setattr(limits, limit, 20)
    words = ("a" * n if limit == "SERIES" else "x1x " * n for n in range(1, 40))
    with pytest.raises(LossDoctorError, match="limit of 20"):
        loss_doctor.scan(write(tmp_path, "".join(map(line.format, words))))


@pytest.mark.parametrize("piece", [" ", "1", "1,", ".", "|", "loss ", "(", "[", '"', "\\", "0/", "saved ", "\x1b["])
def test_no_pattern_is_quadratic(scan, piece):
    """A line 16 times as long may cost 16 times as much, and a quadratic one costs 256 times. Speed cancels out."""

    def cost(size):
        long = piece * (size // len(piece))
        text = lines([3, 2, 1]) + "".join(f"{'x' * n} overflow error train at loss {long} z\n" for n in range(3))
        started = time.process_time()
        assert scan(text).loss.first == 3
        return time.process_time() - started

    cost(10)  # compiles the patterns
    assert min(cost(64_000) for _ in range(2)) < 64 * min(cost(4000) for _ in range(2))


@pytest.mark.skipif(os.name != "posix", reason="needs FIFOs and links")
def test_a_folder_with_loops_and_a_fifo(tmp_path):
    write(tmp_path, lines(LOSSES), "runs/a/run.log")
    os.mkfifo(tmp_path / "runs/pipe.log")
    (tmp_path / "runs/a/up").symlink_to("..")
    (tmp_path / "runs/self").symlink_to("self")
    (tmp_path / "runs/latest").symlink_to("a")
    assert [run.name for run in loss_doctor.scan("runs")] == ["runs/a/run.log"]
    done = cli("scan", "runs/self")
    assert (done.returncode, "runs/self: it cannot be read" in done.stderr) == (2, True)


def test_an_unreadable_file_in_a_folder_is_an_error(tmp_path, monkeypatch):
    write(tmp_path, lines(LOSSES), "runs/a.log")
    locked = write(tmp_path, lines(LOSSES), "runs/b.log")
    real_open = type(locked).open

    def guarded_open(path, *arguments, **options):  # permissions do not bind root
        if path.name == "b.log":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(type(locked), "open", guarded_open)
    with pytest.warns(UserWarning, match=r"b\.log: Permission denied"):
        assert len(loss_doctor.scan("runs")) == 1
