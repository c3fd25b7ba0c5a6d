"""Comma-, semicolon- and tab-separated tables, as trainers write them and as spreadsheets save them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.csv_header import Header, any_header, cells_of, find_header, next_header
from loss_doctor.readers.encoding import decode, in_utf8
from loss_doctor.readers.frames import FrameLog
from loss_doctor.readers.labelled import name_from_file
from loss_doctor.readers.store import Growing
from loss_doctor.readers.stream import HEAD_BYTES, LineFetcher, head_of

if TYPE_CHECKING:
    import polars as pl

_CHUNK_BYTES = 4 * limits.MB
# Below this, Python's own parser is done before polars has loaded.
_BYTES_WORTH_POLARS = limits.MB


def _plain_numbers(data: bytes, header: Header) -> Floats | None:
    """The columns of full rows that hold nothing but numbers and empty cells, which become NaN."""
    separator, width = header.separator.encode(), len(header.names)
    if header.texts or width < 2 or separator == b";":  # where a point may mark thousands
        return None
    data = data.replace(b"\r\n", b"\n")
    if data.translate(None, b"0123456789.eE+-") != (separator * (width - 1) + b"\n") * data.count(b"\n"):
        return None
    cells = data[:-1].replace(b"\n", separator).split(separator)
    try:
        return np.array([float(cell) if cell else np.nan for cell in cells]).reshape(-1, width).T
    except ValueError:
        return None


class CsvReader(StreamReader):
    name = "csv"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._header: Header | None = None
        self._table = FrameLog(options)
        self._header_lines: int | None = None  # of the first header
        self._format = self.name
        self._held = b""
        self._line, self._offset = 1, 0
        self._lines, self._offsets = Growing(np.int32), Growing(np.int64)
        self._located = True  # false once a quoted cell has held a line break
        self._notices: list[str] = []

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return find_header(head, options.vocabulary) is not None

    def outdated(self) -> bool:
        """The first lines may look different once more have come."""
        if self._header_lines is not None and self._offset < HEAD_BYTES:
            header = find_header(in_utf8(head_of(self.files[0])), self.options.vocabulary)
            if header and header.lines != self._header_lines:
                return True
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
            len(cells_of(decode(last), self._header.separator)) < len(self._header.names) or last.count(b'"') % 2
        )  # fmt: skip
        if cut:
            self._notices.append(f"Line {self._line:,} is cut off and was left out.")
        else:
            self._take(last + b"\n")

    def _take(self, data: bytes) -> None:
        if self._header is None and data:
            first = find_header(data[: limits.LINE_BYTES // 16], self.options.vocabulary) or any_header(data)
            self._header_lines = first.lines
            data = self._take_header(first, data)
        while data and self._header:
            numbers = _plain_numbers(data, self._header) if self._offset + len(data) < _BYTES_WORTH_POLARS else None
            if numbers is not None and self._table.add_numbers(self._header.names, numbers):
                self._pass_over(data, numbers.shape[1])
                return
            frame = self._parse(data, self._header, as_text=False)
            # A script that appends to its table may have changed its columns.
            start, header = (len(data), None)
            if frame is None or self._header.texts:
                start, header = next_header(data, self._header, self.options.vocabulary)
            if frame is None or header:
                frame = self._parse(data[:start], self._header, as_text=True)
            self._take_rows(frame, data[:start])
            data = self._take_header(header, data[start:]) if header else b""

    def _take_rows(self, frame: pl.DataFrame | None, data: bytes) -> None:
        assert frame is not None and self._header is not None
        self._table.add(frame, decimal_comma=self._header.separator == ";")
        self._pass_over(data, len(frame))

    def _pass_over(self, data: bytes, rows: int) -> None:
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        self._located &= len(ends) == rows
        self._lines.extend(self._line + np.arange(len(ends)))
        self._offsets.extend(np.concatenate(([0], ends + 1))[:-1] + self._offset)
        self._line += len(ends)
        self._offset += len(data)

    def _take_header(self, header: Header, data: bytes) -> bytes:
        vocabulary, file = self.options.vocabulary, self.files[0]
        names = header.names or [file.name.partition(".")[0]]  # a bare column has only its file's name
        if len(names) > limits.SERIES:
            raise LimitError("its number of series", f"{limits.SERIES:,}")
        if [name.lower() for name in names] == ["wall time", "step", "value"]:
            names, self._format = [*names[:2], name_from_file(file, vocabulary, names[2])], "tensorboard-csv"
        first_place = {name: place for place, name in reversed(list(enumerate(names)))}
        names = [name if name and first_place[name] == n else f"{name} ({n + 1})" for n, name in enumerate(names)]
        self._header = header._replace(names=names)
        rest = data.split(b"\n", header.lines)[-1]
        self._line, self._offset = self._line + header.lines, self._offset + len(data) - len(rest)
        return rest

    @staticmethod
    def _parse(data: bytes, header: Header, as_text: bool) -> pl.DataFrame | None:
        """Plain floats are fastest, but a point cannot be taken on trust where the decimal mark may be a comma."""
        import polars as pl

        if header.separator == ";" and not as_text:
            return None
        types = {
            f"c{place}": pl.String if as_text or place in header.texts else pl.Float64
            for place in range(len(header.names))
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
        if self._located:
            fetch = LineFetcher(stream.path, stream.verbatim)
            origin = Origin(origin.file, self._lines.view, self._offsets.view, fetch)
        return self._table.logs(self._format, origin, self._notices + self.stream_notices())
