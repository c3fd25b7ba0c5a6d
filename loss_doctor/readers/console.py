"""Printed text that another format carries: a tracker's copy of the console, or a notebook's output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import AFTER_EVERY_ROW, Log, Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.stream import first_frame
from loss_doctor.readers.text.engine import TextEngine

_LONGEST_HELD = 4096


class Console:
    """A write is not a line, and two streams interleave. Each is joined into lines first."""

    def __init__(self, options: ReadOptions) -> None:
        self._engine = TextEngine(options)
        self._unfinished: dict[object, bytes] = {}
        self._lines = 0
        self._line_marks: list[int] = []  # with `_row_marks`: how many records came before each line
        self._row_marks: list[int] = []
        self._batch: list[bytes] = []

    def write(self, stream: object, text: bytes, row: int = 0) -> None:
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        before = self._unfinished.get(stream, b"")
        if not end and len(before) < _LONGEST_HELD:
            self._unfinished[stream] = before + text
            return
        self._unfinished[stream] = text[end:] if end else b""
        self._batch.append(before + (text[:end] if end else text + b"\n"))
        if row != (self._row_marks[-1] if self._row_marks else -1):
            self._line_marks.append(self._lines + 1)
            self._row_marks.append(row)
        self._lines += self._batch[-1].count(b"\n")

    def end_lines(self, row: int = 0) -> None:
        for stream in [stream for stream, held in self._unfinished.items() if held]:
            self.write(stream, b"\n", row)

    def flush(self, final: bool, row: int = 0) -> bytes:
        """Reads what has been written, and returns it."""
        if final:
            self.end_lines(row)
        text, self._batch = b"".join(self._batch), []
        self._engine.feed(text)
        return text

    def beside(self, log: Log) -> Log:
        """A log of records, with the console's events among its rows."""
        printed = self._engine.log(Origin(log.origin.file))
        marks = np.searchsorted(self._line_marks, [event.line or 0 for event in printed.events], side="right") - 1
        rows = [self._row_marks[mark] for mark in marks]
        return with_console(log, _without_lines(printed), rows)

    def alone(self, format_name: str, file: str) -> Log:
        """For a format that holds nothing but text, all of which has been written."""
        fetch = _TextFetcher(self.flush(final=True))
        return replace(_without_lines(self._engine.log(Origin(file, fetch=fetch))), format=format_name)


def with_console(log: Log, printed: Log, event_rows: Sequence[int]) -> Log:
    """`event_rows` places each printed event among the rows of `log`. The log's own events come last in both."""
    placed = [event._replace(row=row) for event, row in zip(printed.events, event_rows, strict=True)]
    endings = (event._replace(row=AFTER_EVERY_ROW) for event in log.events)
    facts = {**printed.facts, **log.facts}
    return replace(
        log,
        events=tuple(sorted((*placed, *log.events), key=lambda event: event.row)),
        facts=facts,
        hyperparameters=flat(log.hyperparameters, printed.hyperparameters),
        last_words=printed.last_words,
        console=replace(printed, format=log.format, events=(*printed.events, *endings), facts=facts),
    )


def _without_lines(log: Log) -> Log:
    """Users have no file to open at those lines."""
    return replace(
        log,
        origin=replace(log.origin, line=None),
        events=tuple(event._replace(line=None) for event in log.events),
        last_words=log.last_words and log.last_words._replace(line=None),
    )


@dataclass(frozen=True)
class _TextFetcher:
    text: bytes

    def __call__(self, offsets: Sequence[int]) -> list[str]:
        return [first_frame(self.text[offset : offset + _LONGEST_HELD]) for offset in offsets]
