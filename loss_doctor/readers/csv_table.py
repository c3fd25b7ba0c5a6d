"""Comma-, semicolon- and tab-separated tables, as trainers write them and as spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loss_doctor import limits
from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model.log import Log, Origin, Role
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.frames import FrameLog
from loss_doctor.readers.naming import downloaded_tag
from loss_doctor.readers.store import Growing
from loss_doctor.readers.stream import HEAD_BYTES, LineFetcher, decode, head_of
from loss_doctor.readers.text.fields import NUMBER
from loss_doctor.vocabulary import role_of

if TYPE_CHECKING:
    import polars as pl

_CHUNK_BYTES = 4 * limits.MB
_SEPARATORS = ",;\t"
_MOST_TITLE_LINES = 12
_ROWS_TO_CONFIRM, _NAMES_TO_CONFIRM = 20, 8
# A name may hold digits, as a chart's "lr=0.1 - loss" does, but a console line has them standing alone.
_HOLDS_A_VALUE = re.compile(rf"^(?!.* - \S*[A-Za-z]\D*$)(?:\{{|.*?(?:^|[\s:=]){NUMBER}(?:$|[\s/]))")
_LONGEST_NAME = 300
_LEAST_BARE_NUMBERS = 3
_NUMERIC_CELL = re.compile(rf"\s*(?:tensor\()?{NUMBER}(?:[,/]\d[\deE+-]*)?(?:, .*)?\)?\s*")


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # up to and including its own


def find_header(head: bytes) -> Header | None:
    """The first line of names that the lines after it fit."""
    lines = [decode(line) for line in head.splitlines()[: _MOST_TITLE_LINES + _ROWS_TO_CONFIRM]]
    if len(lines) > _LEAST_BARE_NUMBERS and all(re.fullmatch(rf"\s*{NUMBER}\s*", line) for line in lines[:-1]):
        return Header([], ",", 0)
    for place, line in enumerate(lines[:_MOST_TITLE_LINES]):
        separator = max(_SEPARATORS, key=line.count)
        names = [name.strip() for name in _cells(line.removeprefix("#"), separator)]
        plain = (name for name in names if not _HOLDS_A_VALUE.match(name[:_LONGEST_NAME]))
        if not any(map(_is_known, plain)) or any(map(_NUMERIC_CELL.fullmatch, names[:_NAMES_TO_CONFIRM])):
            continue
        rows = [_cells(row, separator) for row in lines[place + 1 :] if row.strip(" ,;\t")]
        if not rows and len(names) > 1 and (len(head) >= HEAD_BYTES or not place):
            return Header(names, separator, place + 1)
        fitting = sum(
            len(names) // 2 < len(row) <= len(names) + 1 and any(map(_NUMERIC_CELL.fullmatch, row)) for row in rows
        )
        if rows and (2 * fitting > len(rows) if len(names) > 1 else fitting == len(rows)):
            return Header(names, separator, place + 1)
    return None


def _is_known(name: str) -> bool:
    return role_of(name.rpartition(" - ")[2]) is not Role.OTHER or name.lower() == "value"


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


class CsvReader(StreamReader):
    name = "csv"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._header: Header | None = None
        self._table: FrameLog | None = None
        self._format = self.name
        self._held = b""
        self._line, self._offset = 1, 0
        self._lines, self._offsets = Growing(np.int32), Growing(np.int64)
        self._located = True  # false once a quoted cell has held a line break
        self._notices: list[str] = []

    @staticmethod
    def recognises(head: bytes) -> bool:
        return find_header(head) is not None

    def outdated(self) -> bool:
        """The first lines may look different once more have come."""
        if self._header and self._offset < HEAD_BYTES and (header := find_header(head_of(self.files[0]))):
            return header.lines != self._header.lines or super().outdated()
        return super().outdated()

    def poll(self, final: bool) -> bool:
        grew = False
        for chunk in self.streams[0].chunks(_CHUNK_BYTES):
            grew = True
            data = self._held + (chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
            end = data.rfind(b"\n") + 1
            while end and b'"' in data and data.count(b'"', 0, end) % 2 and len(data) - end < HEAD_BYTES:
                end = data.rfind(b"\n", 0, end - 1) + 1
            if len(data) - end > limits.LINE_BYTES:
                raise LimitError(f"line {self._line:,}", f"{limits.LINE_BYTES // limits.MB} MB")
            self._held = data[end:]
            self._take(data[:end])
        if final and self._held.strip():
            self._take_last_line()
        return grew

    def _take_last_line(self) -> None:
        last, self._held = self._held, b""
        cut = self._header and b"\n" not in last and (
            len(_cells(decode(last), self._header.separator)) < len(self._header.names) or last.count(b'"') % 2
        )  # fmt: skip
        if cut:
            self._notices.append(f"Line {self._line:,} is cut off and was left out.")
        else:
            self._take(last + b"\n")

    def _take(self, data: bytes) -> None:
        if self._header is None and data:
            data = self._take_header(data)
        if not (data and self._header and self._table):
            return
        frame = self._parse(data, self._header, self._table)
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        self._located &= len(ends) == len(frame) or not frame.width
        self._table.add(frame)
        self._lines.extend(self._line + np.arange(len(ends)))
        self._offsets.extend(np.concatenate(([0], ends[:-1] + 1)) + self._offset)
        self._line += len(ends)
        self._offset += len(data)

    def _take_header(self, data: bytes) -> bytes:
        header = find_header(data[: limits.LINE_BYTES // 16])
        if header is None:
            first = decode(data.partition(b"\n")[0])
            separator = max(_SEPARATORS, key=first.count)
            header = Header([name.strip() for name in _cells(first, separator)], separator, 1)
        names = header.names or [self.files[0].name.partition(".")[0]]  # a bare column has only its file's name
        if len(names) > limits.SERIES:
            raise LimitError("its number of series", f"{limits.SERIES:,}")
        if [name.lower() for name in names] == ["wall time", "step", "value"]:
            names, self._format = [*names[:2], downloaded_tag(self.files[0])], "tensorboard-csv"
        first_place = {name: place for place, name in reversed(list(enumerate(names)))}
        names = [name if name and first_place[name] == n else f"{name} ({n + 1})" for n, name in enumerate(names)]
        self._header = header._replace(names=names)
        self._table = FrameLog(names, self.options, decimal_comma=header.separator == ";")
        rest = data.split(b"\n", header.lines)[-1]
        self._line, self._offset = header.lines + 1, len(data) - len(rest)
        return rest

    @staticmethod
    def _parse(data: bytes, header: Header, table: FrameLog) -> pl.DataFrame:
        import polars as pl

        kept = {*table.numeric, *table.labels}
        wanted = [place for place, name in enumerate(header.names) if name in kept]
        # The added first line fixes the number of columns, and stops polars from guessing at compression.
        source = header.separator.join(f"c{place}" for place in range(len(header.names))).encode() + b"\n" + data

        def read(numbers: type[pl.DataType], quote: str | None) -> pl.DataFrame:
            types = {
                f"c{place}": pl.String if name in table.labels else numbers for place, name in enumerate(header.names)
            }
            return pl.read_csv(
                source, separator=header.separator, schema=types, quote_char=quote, encoding="utf8-lossy",
                truncate_ragged_lines=True, columns=wanted,
            ).rename({f"c{place}": header.names[place] for place in wanted})  # fmt: skip

        if not wanted:
            return pl.DataFrame()
        failure = None
        # Plain floats are fastest. Where the decimal mark may be a comma, a point cannot be taken on trust.
        attempts = ((pl.Float64, '"'), (pl.String, '"'), (pl.String, None))
        for numbers, quote in attempts[header.separator == ";" :]:
            try:
                return read(numbers, quote)
            except pl.exceptions.PolarsError as error:
                failure = error
        raise LossDoctorError(f"it cannot be read as a table ({str(failure).splitlines()[0]}).")

    def logs(self) -> list[Log]:
        stream = self.streams[0]
        origin = Origin(str(stream.path))
        if self._table is None:
            return [Log(self.name, origin, ())]
        if self._located:
            origin = Origin(
                origin.file, self._lines.view, self._offsets.view, LineFetcher(stream.path, stream.verbatim)
            )
        return self._table.logs(self._format, origin, self._notices + self.stream_notices())
