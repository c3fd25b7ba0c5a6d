"""One JSON object a line. Other lines, and messages that a structured logger wrapped, are read as console text."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.errors import LimitError
from loss_doctor.model import limits
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.console import with_console
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.messages import MessageFinder
from loss_doctor.readers.records import RecordTable
from loss_doctor.readers.store import GrowingArray
from loss_doctor.readers.stream import HEAD_BYTES, LineFetcher, TextStream
from loss_doctor.readers.text.engine import TextEngine

_CHUNK_BYTES = 8 * limits.MB
# Below this, Python's own parser is done before polars has loaded.
_BYTES_WORTH_POLARS = 2 * limits.MB
_LEAST_SHARE_OF_RECORDS = 0.6  # of the lines; the others may be what the job printed in between
_CONVINCING_LINES = 20  # with this many records at either end of the head, the middle need not be parsed


def _record_in(line: bytes) -> dict[str, Any] | None:
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        record: dict[str, Any] = json.loads(decode(line).rstrip().removesuffix(","))
    except RecursionError as error:
        raise LimitError("its JSON nesting", f"{limits.JSON_DEPTH} levels") from error
    except ValueError:
        return None
    return record


def _count_keys(data: bytes) -> int:
    """Counts `":`, several times quicker than `bytes.count`."""
    text = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero((text[:-1] == ord('"')) & (text[1:] == ord(":"))))


class JsonLinesReader(StreamReader):
    name = "jsonl"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._table = RecordTable(options)
        self._console = TextEngine(options)
        self._messages = MessageFinder()
        self._lines, self._offsets = GrowingArray(np.int32), GrowingArray(np.int64)
        self._pending = b""  # an unfinished line
        self._line, self._offset = 1, 0
        self._invalid_lines: list[int] = []
        self._notices: list[str] = []

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        lines = [line for line in head.splitlines() if line.strip()]
        if len(head) >= HEAD_BYTES and len(lines) < 3 and head.startswith(b'{"'):  # very wide records
            lines = next(TextStream(file).chunks(limits.LINE_BYTES)).split(b"\n", 2)[:2]
        if not lines or head.lstrip().startswith((b"[\n", b"[\r", b"[{", b"{\n", b"{\r")):
            return False
        both_ends = lines[:_CONVINCING_LINES] + lines[-_CONVINCING_LINES:-1]
        if len(lines) > 2 * _CONVINCING_LINES and all(map(_record_in, both_ends)):
            return True
        records = [_record_in(line) for line in lines[:-1] or lines]
        if len(lines) == 1:  # a document on one line has lists
            return records[0] is not None and not any(isinstance(value, list | dict) for value in records[0].values())
        return sum(record is not None for record in records) >= _LEAST_SHARE_OF_RECORDS * len(records)

    def poll(self, final: bool) -> bool:
        grew = False
        for chunk in self.streams[0].chunks(_CHUNK_BYTES):
            grew = True
            data = self._pending + (chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
            end = data.rfind(b"\n") + 1
            if len(data) - end > limits.LINE_BYTES:
                raise LimitError(f"line {self._line:,}", f"{limits.LINE_BYTES // limits.MB} MB")
            self._pending = data[end:]
            self._take(data[:end])
        if final and self._pending.strip():
            last = self._pending
            self._pending = b""
            if last.lstrip().startswith(b"{") and _record_in(last) is None:
                self._notices.append(f"Line {self._line:,} is cut off and was left out.")
            else:
                self._take(last + b"\n")
        return grew

    def _take(self, data: bytes) -> None:
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        take_numbers = (
            self._take_numbers_with_polars if len(data) >= _BYTES_WORTH_POLARS else self._take_numbers_with_json
        )
        if take_numbers(data, len(ends)):
            record_lines: Ints = np.arange(len(ends))
            self._console.skip(len(ends), len(data))
        else:
            record_lines = self._take_records(data)
        self._lines.extend(self._line + record_lines)
        self._offsets.extend(np.concatenate(([0], ends + 1))[record_lines] + self._offset)
        self._line += len(ends)
        self._offset += len(data)

    def _take_numbers_with_polars(self, data: bytes, lines: int) -> bool:
        """Reads lines that hold only numbers, under the keys of the first and the last. Returns False for others."""
        import polars as pl

        first, last = data[: data.index(b"\n")], data[data.rfind(b"\n", 0, -1) + 1 :]
        sample = (_record_in(first) or {}) | (_record_in(last) or {})
        run_keys = self.options.vocabulary.lists["@run-keys"]
        if not sample or any(
            type(value) not in (int, float) or key.lower() in run_keys for key, value in sample.items()
        ):
            return False
        try:
            frame = pl.read_ndjson(data, schema=dict.fromkeys(sample, pl.Float64))
        except pl.exceptions.PolarsError:
            return False
        # As one array, since a thousand columns would each cost a query. JSON has no NaN, so that stands for no value.
        values = frame.to_numpy().T
        # polars passes over a key that it was not told of, in silence.
        if len(frame) != lines or np.count_nonzero(~np.isnan(values)) != _count_keys(data):
            return False
        self._table.store.add_table(frame.columns, values)
        self._table.labels.extend(lines, None, None)
        return True

    def _take_numbers_with_json(self, data: bytes, lines: int) -> bool:
        """Reads lines that hold only numbers as one JSON list, which is quick for a few. Returns False for others."""
        try:
            records = json.loads(b"[" + data[:-1].replace(b"\n", b",") + b"]")
            values = list(chain.from_iterable(map(dict.values, records)))
            if not values or len(records) != lines or not set(map(type, values)) <= {int, float}:
                return False
            numbers = np.array(values, np.float64)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return False
        keys = list(chain.from_iterable(records))
        names = dict.fromkeys(keys)
        if any(name.lower() in self.options.vocabulary.lists["@run-keys"] for name in names):
            return False
        store = self._table.store
        ids = {name: store.id_of(name) for name in names}
        rows = np.repeat(np.arange(lines), np.fromiter(map(len, records), np.int64))
        store.add_mixed(np.fromiter(map(ids.get, keys), np.int64), rows, numbers)
        self._table.labels.extend(lines, None, None)
        store.rows += lines
        return True

    def _take_records(self, data: bytes) -> Ints:
        """Reads any lines, and returns the indices of the records. The console gets the rest, at their own offsets."""
        lines = data.split(b"\n")[:-1]
        parsed = [_record_in(line) for line in lines]
        printed = [
            line if record is None else self._messages.line_in(record)
            for line, record in zip(lines, parsed, strict=True)
        ]
        unparsed = (index for index, record in enumerate(parsed) if record is None)
        self._invalid_lines += [self._line + index for index in unparsed if lines[index].startswith(b'{"')]
        if any(printed):
            padded = (text[: len(line)].ljust(len(line)) for text, line in zip(printed, lines, strict=True))
            self._console.feed(b"\n".join(padded) + b"\n")
        else:
            self._console.skip(len(lines), len(data))
        self._table.add(record for record in parsed if record is not None)
        return np.array([index for index, record in enumerate(parsed) if record is not None], np.int64)

    def logs(self) -> list[Log]:
        stream = self.streams[0]
        origin = Origin(
            str(stream.path), self._lines.view, self._offsets.view, LineFetcher(stream.path, stream.verbatim)
        )
        log = self._table.log(self.name, origin)
        printed = self._console.log(origin)
        rows = np.searchsorted(self._lines.view, [event.line or 0 for event in printed.events])
        notices = [*log.notices, *self._notices, *self.stream_notices()]
        if invalid := self._invalid_lines:
            notices.append(
                f"Left out {counted(len(invalid), 'line')} of invalid JSON, the first being line {invalid[0]:,}."
            )
        log = replace(log, notices=tuple(notices))
        return self._table.labels.logs(with_console(log, printed, rows.tolist()))
