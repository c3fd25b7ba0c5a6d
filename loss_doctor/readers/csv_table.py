"""Comma-, semicolon- and tab-separated tables, as trainers write them and as spreadsheets save them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.csv_header import Header, cells_of, find_header, first_line_as_header, next_header
from loss_doctor.readers.data_frames import DataFrameTable
from loss_doctor.readers.encoding import decode, in_utf8
from loss_doctor.readers.row_labels import name_from_file
from loss_doctor.readers.store import GrowingArray
from loss_doctor.readers.stream import HEAD_BYTES, LineFetcher, head_of

if TYPE_CHECKING:
    import polars as pl

_CHUNK_BYTES = 4 * limits.MB
# Below this, Python's own parser is done before polars has loaded.
_BYTES_WORTH_POLARS = limits.MB
_BYTES_SEARCHED_FOR_HEADER = limits.LINE_BYTES // 16
# A comment with numbers in it. A header has none, and a spreadsheet's #N/A or #DIV/0! is a cell.
_COMMENT = re.compile(rb"(?m)^#(?!N/A|[A-Z/0]+[!?])(?=[^\r\n]*[,;\t] ?-?\.?\d)[^\r\n]*")
_LEAST_IN_A_SUMMARY = 6  # values; a row with fewer is the start of an ordinary one, from a job that died
_ROOM_FOR_THE_BEST = 2.0  # times the last row's largest value, for a summary that scores the best weights


def _plain_numbers(data: bytes, header: Header) -> Floats | None:
    """Returns the columns, with NaN for empty cells, or None unless every row is full and holds only numbers."""
    separator = header.separator.encode()
    width = len(header.names)
    if header.text_columns or width < 2 or separator == b";":  # with ";", a point may mark thousands
        return None
    data = data.replace(b"\r\n", b"\n")
    if data.translate(None, b"0123456789.eE+-") != (separator * (width - 1) + b"\n") * data.count(b"\n"):
        return None
    cells = data[:-1].replace(b"\n", separator).split(separator)
    try:
        return np.array([float(cell) if cell else np.nan for cell in cells]).reshape(-1, width).T
    except ValueError:
        return None


def _first_wide_row(data: bytes, rows: int, header: Header) -> int | None:
    """Returns the offset of the first row with a value beyond the header's last column, or None."""
    separator = header.separator.encode()
    if data.count(separator) == rows * (len(header.names) - 1) or b'"' in data:
        return None
    mark = re.escape(separator)
    wide = re.search(rb"(?m)^(?:[^%b\n]*+%b){%d}[ %b]*+\S" % (mark, mark, len(header.names), mark), data)
    return wide.start() if wide else None


def _is_cut_off(row: bytes, header: Header) -> bool:
    """Whether a row of one line lacks cells, or ends inside quotes."""
    if b"\n" in row:
        return False
    return len(cells_of(decode(row), header.separator)) < len(header.names) or row.count(b'"') % 2 == 1


def _without_a_narrow_last_row(data: bytes, end: int) -> int:
    """Returns where the whole rows end, less a last one that is a summary under other names, as YOLOv5 writes one.

    Such a row alone is narrower, though not short, and holds nothing larger than the row above does.
    """
    start = data.rfind(b"\n", 0, max(0, end - 1)) + 1
    previous_start = data.rfind(b"\n", 0, max(0, start - 1)) + 1
    previous, last = data[previous_start:start], data[start:end]
    if end < len(data) or not previous_start or not _LEAST_IN_A_SUMMARY <= last.count(b",") < previous.count(b","):
        return end
    if data.count(b",", 0, start) != previous.count(b",") * data.count(b"\n", 0, start):
        return end
    try:
        own, above = ([float(cell) for cell in row.split(b",")[1:]] for row in (last, previous))
    except ValueError:
        return end
    return start if all(value <= _ROOM_FOR_THE_BEST * max(above) for value in own) else end


def _made_unique(names: list[str]) -> list[str]:
    """Adds its column's number to each name that is empty or repeats an earlier one."""
    unique, seen = [], {""}
    for number, name in enumerate(names, start=1):
        unique.append(f"{name} ({number})" if name in seen else name)
        seen.add(name)
    return unique


class CsvReader(StreamReader):
    name = "csv"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._header: Header | None = None
        self._table = DataFrameTable(options)
        self._header_lines: int | None = None  # of the first header
        self._format = self.name
        self._pending = b""  # an unfinished row
        self._line, self._offset = 1, 0
        self._lines, self._offsets = GrowingArray(np.int32), GrowingArray(np.int64)
        self._rows_are_lines = True  # false once a quoted cell has held a line break
        self._has_wide_rows = False
        self._notices: list[str] = []

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return find_header(head, options.vocabulary) is not None

    def outdated(self) -> bool:
        """Also true if the header is found on another line now that more rows have come."""
        if self._header_lines is not None and self._offset < HEAD_BYTES:
            header = find_header(in_utf8(head_of(self.files[0])), self.options.vocabulary)
            if header and header.lines != self._header_lines:
                return True
        return super().outdated()

    def poll(self, final: bool) -> bool:
        grew = False
        for chunk in self.streams[0].chunks(_CHUNK_BYTES):
            grew = True
            data = self._pending + (chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
            end = data.rfind(b"\n") + 1
            # An odd number of quotes puts that line end inside a cell, so go back to the one before.
            while end and b'"' in data and data.count(b'"', 0, end) % 2 and len(data) - end < HEAD_BYTES:
                end = data.rfind(b"\n", 0, end - 1) + 1
            if len(data) - end > limits.LINE_BYTES:
                raise LimitError(f"line {self._line:,}", f"{limits.LINE_BYTES // limits.MB} MB")
            end = _without_a_narrow_last_row(data, end)
            self._pending = data[end:]
            self._take(data[:end])
        if final and self._pending.strip():
            self._take_last_line()
        return grew

    def _take_last_line(self) -> None:
        """Reads a last row that has no line end or was held back, unless it lacks cells."""
        last = self._pending
        self._pending = b""
        if self._header and _is_cut_off(last, self._header):
            self._notices.append(f"Line {self._line:,} is cut off and was left out.")
        elif self._header and _is_cut_off(last.rstrip(), self._header):
            self._notices.append(f"Line {self._line:,} has fewer cells than those above it, and was left out.")
        else:
            self._take(last.removesuffix(b"\n") + b"\n")

    def _take(self, data: bytes) -> None:
        if self._header is None and data:
            head = data[:_BYTES_SEARCHED_FOR_HEADER]
            first = find_header(head, self.options.vocabulary) or first_line_as_header(data)
            self._header_lines = first.lines
            data = self._take_header(first, data)
        if self._header and 0 not in self._header.text_columns and b"#" in data:
            data = _COMMENT.sub(lambda comment: b" " * len(comment[0]), data)  # keeps the offsets of later rows
        while data and self._header:
            numbers = _plain_numbers(data, self._header) if self._offset + len(data) < _BYTES_WORTH_POLARS else None
            if numbers is not None and self._table.add_numbers(self._header.names, numbers):
                self._advance(data, numbers.shape[1])
                return
            frame = self._parse(data, self._header, as_text=False)
            # A script that appends to its table may have changed its columns.
            start, header = len(data), None
            if frame is None or self._header.text_columns:
                start, header = next_header(data, self._header, self.options.vocabulary)
            if frame is None or header:
                frame = self._parse(data[:start], self._header, as_text=True)
            self._take_rows(frame, data[:start])
            data = self._take_header(header, data[start:]) if header else b""

    def _take_rows(self, frame: pl.DataFrame | None, data: bytes) -> None:
        assert frame is not None and self._header is not None
        self._table.add(frame, decimal_comma=self._header.separator == ";")
        if not self._has_wide_rows and (offset := _first_wide_row(data, len(frame), self._header)) is not None:
            self._has_wide_rows = True
            line = self._line + data.count(b"\n", 0, offset)
            self._notices.append(f"Line {line:,} has more cells than the header: its values may be under wrong names.")
        self._advance(data, len(frame))

    def _advance(self, data: bytes, rows: int) -> None:
        """Notes the line and offset of each row just read, and moves past them."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        self._rows_are_lines &= len(ends) == rows
        self._lines.extend(self._line + np.arange(len(ends)))
        self._offsets.extend(np.concatenate(([0], ends + 1))[:-1] + self._offset)
        self._line += len(ends)
        self._offset += len(data)

    def _take_header(self, header: Header, data: bytes) -> bytes:
        """Starts to use the header that `data` begins with, and returns the data below it."""
        file = self.files[0]
        names = header.names or [file.name.partition(".")[0]]  # a bare column has only its file's name
        if len(names) > limits.SERIES:
            raise LimitError("its number of series", f"{limits.SERIES:,}")
        if [name.lower() for name in names] == ["wall time", "step", "value"]:
            names = [*names[:2], name_from_file(file, self.options.vocabulary, names[2])]
            self._format = "tensorboard-csv"
        self._header = header._replace(names=_made_unique(names))
        rest = data.split(b"\n", header.lines)[-1]
        self._line += header.lines
        self._offset += len(data) - len(rest)
        return rest

    @staticmethod
    def _parse(data: bytes, header: Header, as_text: bool) -> pl.DataFrame | None:
        """Returns the rows, or None if they must be parsed again `as_text`.

        Parsing as floats is fastest, but a point cannot be trusted where the decimal mark may be a comma.
        """
        import polars as pl

        if header.separator == ";" and not as_text:
            return None
        types = {
            f"c{index}": pl.String if as_text or index in header.text_columns else pl.Float64
            for index in range(len(header.names))
        }
        # The added first line fixes the number of columns, and stops polars from guessing at compression.
        source = header.separator.join(types).encode() + b"\n" + data
        for quote in ('"', None):
            try:
                return pl.read_csv(
                    source, separator=header.separator, schema=types, quote_char=quote, encoding="utf8-lossy",
                    truncate_ragged_lines=True,
                ).rename(dict(zip(types, header.names, strict=True)))  # fmt: skip
            except pl.exceptions.PolarsError as error:
                if not as_text:
                    return None
                failure = str(error).splitlines()[0]
        raise LossDoctorError(f"it cannot be read as a table ({failure}).")

    def logs(self) -> list[Log]:
        stream = self.streams[0]
        origin = Origin(str(stream.path))
        if self._rows_are_lines:
            fetch = LineFetcher(stream.path, stream.verbatim)
            origin = Origin(origin.file, self._lines.view, self._offsets.view, fetch)
        return self._table.logs(self._format, origin, self._notices + self.stream_notices())
