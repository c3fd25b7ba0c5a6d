"""SwanLab's run files. Their records are JSON up to release 0.7, and protocol buffers from 0.8."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Event, EventKind, Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.leveldb import BlockReader
from loss_doctor.readers.protowire import FIXED64, VARINT, Spans, Wire, tag
from loss_doctor.readers.records import Scalar, number_in, scalar_log, seconds_in
from loss_doctor.readers.stream import Stream, head_of

_VERSION_BYTE = 6  # its offset in the file
_PROTOBUF_VERSION = 2
_FINISH, _SCALAR, _LOG = map(tag, (11, 13, 16))
_ENDINGS = {1: (EventKind.CLOSED, "finished"), 2: (EventKind.LAUNCHER, "crashed"), 3: (EventKind.INTERRUPT, "aborted")}


class SwanlabReader(DocumentReader):
    name = "swanlab"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(b":SWL")

    def read(self) -> list[Log]:
        version = max(head_of(self.files[0])[_VERSION_BYTE : _VERSION_BYTE + 1], default=0)
        if version > _PROTOBUF_VERSION:
            raise LossDoctorError("it is in a newer SwanLab format. Export its metrics as CSV.")
        blocks = BlockReader()
        records = _SwanlabRun(self.options)
        add = records.add_protobuf if version == _PROTOBUF_VERSION else records.add_json
        for chunk in Stream(self.files[0], self.options.on_bytes).chunks():
            add(blocks.feed(chunk))
        records.console.flush(final=True)
        log = scalar_log(self.name, Origin(str(self.files[0])), records.scalars, self.options)
        if blocks.damaged_places:
            damage = f"It is damaged in {blocks.damaged_places} place(s), which were skipped."
            log = replace(log, notices=(*log.notices, damage))
        return [records.console.beside(replace(log, events=tuple(records.endings)))]


class _SwanlabRun:
    """Collects the scalars, console lines and endings from a run's records."""

    def __init__(self, options: ReadOptions) -> None:
        self.scalars: list[Scalar] = []
        self.endings: list[Event] = []
        self.console = Console(options)

    def add_json(self, payloads: Sequence[bytes]) -> None:
        for payload in payloads:
            try:
                record = json.loads(payload)
            except (ValueError, RecursionError) as error:
                raise LossDoctorError("it starts like a SwanLab file, but its records are not JSON.") from error
            match record:
                case {"data": {"key": str(key), "step": int(step), "metric": {"data": data} as metric}}:
                    if (value := number_in(data)) is not None:
                        time = seconds_in(str(metric.get("create_time"))) or math.nan
                        self.scalars.append((time, step, key, value))
                case {"model_type": "Log", "data": {"message": str(message)}}:
                    self.console.write(None, f"{message}\n".encode(errors="replace"), len(self.scalars))

    def add_protobuf(self, payloads: Sequence[bytes]) -> None:
        wire, records = Wire.of_messages(payloads)
        scalars, logs, finishes = wire.fields(records, _SCALAR, _LOG, _FINISH)
        rows_so_far = len(self.scalars)
        scalar_records = self._add_scalars(wire, scalars)
        rows_before = rows_so_far + np.searchsorted(scalar_records, records.owner)
        (lines,) = wire.fields(logs, tag(1))
        for row, line in zip(rows_before[logs.owner[lines.owner]].tolist(), wire.texts(lines), strict=True):
            self.console.write(None, line + b"\n", row)
        states, errors = wire.fields(finishes, tag(1, VARINT), tag(2))
        for error in wire.texts(errors):
            self.console.write(None, error + b"\n", len(self.scalars))
        for state in wire.integers(states, len(finishes.owner)).tolist():
            if state in _ENDINGS:
                kind, word = _ENDINGS[state]
                self.endings.append(Event(kind, f"SwanLab recorded the run as {word}", len(self.scalars)))

    def _add_scalars(self, wire: Wire, scalars: Spans) -> Ints:
        """Adds the scalars that have a key, and returns the index of the record of each."""
        count = len(scalars.owner)
        keys, steps, stamps, values = wire.fields(scalars, tag(1), tag(2, VARINT), tag(4), tag(5))
        (doubles,) = wire.fields(values, tag(1, FIXED64))
        numbers = np.zeros(count)  # protocol buffers leave out zeros
        numbers[values.owner[doubles.owner]] = wire.floats(doubles.start, "<f8")
        (seconds,) = wire.fields(stamps, tag(1, VARINT))
        times = np.full(count, np.nan)
        times[stamps.owner] = wire.integers(seconds, len(stamps.owner))
        columns = (column[keys.owner].tolist() for column in (times, wire.integers(steps, count), numbers))
        self.scalars += [
            (time, step, decode(key), value) for time, step, value, key in zip(*columns, wire.texts(keys), strict=True)
        ]
        return scalars.owner[keys.owner]
