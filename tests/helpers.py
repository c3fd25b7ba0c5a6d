"""Small logs and curves for the tests."""

import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

import loss_doctor

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_logs"
COMMAND = [sys.executable, "-m", "loss_doctor"]
NAN = float("nan")


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=120, check=False, **options
    )


def write(folder, content, name="run.log"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def scan_one(path, **options):
    (diagnosis,) = loss_doctor.scan(path, **options)
    return diagnosis


def alarms(diagnosis):
    """Rule, severity and index of each incident."""
    return [(f.rule, f.severity, f.index) for f in diagnosis.findings if f.severity != "info" and f.caused_by is None]


def finding(diagnosis, rule):
    return next(f for f in diagnosis.findings if f.rule == rule)


def values(diagnosis):
    return diagnosis._run.loss.value.tolist()


def steps(diagnosis):
    return diagnosis._run.loss.step.tolist()


def falling(length=400, noise=0.02, seed=0):
    """A healthy loss: from 5 towards 1."""
    trend = 1 + 4 * np.exp(-8 * np.arange(length) / length)
    return trend * np.exp(np.random.default_rng(seed).normal(0, noise, length))


def lines(losses, first=1, **series):
    """Home-made console text, with any other series beside the loss. None is a value that was not logged."""
    return "".join(
        f"step {first + n} | loss {loss:.6f}"
        + "".join(f" | {name} {column[n]:.6g}" for name, column in series.items() if column[n] is not None)
        + "\n"
        for n, loss in enumerate(losses)
    )


def notebook(*outputs):
    cells = [{"cell_type": "code", "source": ["loss = 9.5\n"], "outputs": list(of_cell)} for of_cell in outputs]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["loss: 7.5"]}, *cells], "nbformat": 4}, indent=1)


def printed(text):
    return {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}


def traceback_of(error):
    return f'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n{error}\n'


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def event_record(payload):
    """Framed with TensorBoard's own checksum."""
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc32c(length)) + payload + struct.pack("<I", masked_crc32c(payload))


def event_file(scalars, start=1.7e9):
    """From (tag, step, value). A value may be a TensorProto."""
    from tensorboard.compat.proto.event_pb2 import Event

    events = [Event(wall_time=start, file_version="brain.Event:2")]
    for count, (tag, step, value) in enumerate(scalars):
        events.append(Event(wall_time=start + count / 10, step=step))
        kind = "simple_value" if isinstance(value, float | int) else "tensor"
        events[-1].summary.value.add(tag=tag, **{kind: value})
    return b"".join(event_record(event.SerializeToString()) for event in events)


def wandb_row(row, old=False):
    def item(key, value):
        name = field(1, key) if old else b"".join(field(2, part) for part in key.split("."))
        return field(1, name + field(16, json.dumps(value)))

    return field(2, b"".join(item(key, value) for key, value in row.items()))


def wandb_console(text, stream=1):
    return field(13, (field(1, stream) if stream else b"") + field(3, text))


def wandb_exit(status):
    return field(18, field(1, status) if status else b"")


def wandb_file(records):
    data = bytearray(b":W&B\xe1\xbe\x00")
    for record in records:
        first = True
        while first or record:
            if (room := 32768 - len(data) % 32768) < 7:
                data += bytes(room)
                continue
            part, record = record[: room - 7], record[room - 7 :]
            kind = (2 if record else 1) if first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + part), len(part), kind) + part
            first = False
    return bytes(data)


def alarm_rules(diagnosis):
    return [rule for rule, *_ in alarms(diagnosis)]
