"""A log service's export as a table: a time, a console line, and perhaps some labels."""

from __future__ import annotations

import csv
import io
from itertools import islice
from pathlib import Path

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.messages import console_of, is_level, shows_training, time_in
from loss_doctor.readers.records import Record
from loss_doctor.readers.stream import TextStream

_ROWS_TO_CONFIRM = 500  # enough to reach the first loss, below a job's set-up


def _records(text: str, most: int | None = None) -> list[Record]:
    """Returns a record for each row. Commas in a last cell that was not quoted belong to that cell."""
    names, *rows = islice(filter(None, csv.reader(io.StringIO(text, newline=""))), most)
    last = len(names) - 1
    return [dict(zip(names, [*row[:last], ",".join(row[last:])], strict=False)) for row in rows]


class MessageTableReader(DocumentReader):
    name = "log-export"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        header = decode(head.partition(b"\n")[0])
        if "," not in header or any(map(str.isdigit, header)) or "loss" in header.lower():
            return False
        try:
            rows = [[*map(str, record.values())] for record in _records(decode(head), _ROWS_TO_CONFIRM)[:-1]]
        except (csv.Error, ValueError):
            return False
        is_stamped = all(any(time_in(cell) or is_level(cell) for cell in row) for row in rows)
        is_logged = all(any(map(is_level, row)) and any(" " in cell for cell in row) for row in rows)
        return bool(rows) and is_stamped and (is_logged or any(shows_training(cell) for row in rows for cell in row))

    def read(self) -> list[Log]:
        text = decode(b"".join(TextStream(self.files[0], self.options.on_bytes).chunks()))
        try:
            console = console_of(_records(text), self.options)
        except (csv.Error, ValueError) as error:
            raise LossDoctorError(f"it cannot be read as a table ({error}). Try --input-format text.") from error
        return [console.alone(self.name, str(self.files[0]))] if console else []
