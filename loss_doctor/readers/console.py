"""Printed text that another format carries: a tracker's copy of the console, or a notebook's output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import AFTER_EVERY_ROW, EventKind, Log, Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.stream import first_frame
from loss_doctor.readers.text.engine import TextEngine

_LONGEST_LINE = 4096  # bytes that wait for a line end, and that are fetched for a quote


class Console:
    """Joins the writes to each stream into lines and reads them: a write is not a line, and streams interleave."""

    def __init__(self, options: ReadOptions) -> None:
        self._engine = TextEngine(options)
        self._unfinished: dict[object, bytes] = {}
        self._line_count = 0
        # The lines from `_first_lines[n]` on were printed after `_rows_before[n]` records.
        self._first_lines: list[int] = []
        self._rows_before: list[int] = []
        self._batch: list[bytes] = []

    def write(self, stream: object, text: bytes, row: int = 0) -> None:
        """Adds text that was written to `stream` after `row` records had been logged."""
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        before = self._unfinished.get(stream, b"")
        if end:
            finished, rest = before + text[:end], text[end:]
        elif len(before) >= _LONGEST_LINE:
            finished, rest = before + text + b"\n", b""
        else:
            self._unfinished[stream] = before + text
            return
        self._unfinished[stream] = rest
        self._batch.append(finished)
        if row != (self._rows_before[-1] if self._rows_before else -1):
            self._first_lines.append(self._line_count + 1)
            self._rows_before.append(row)
        self._line_count += finished.count(b"\n")

    def end_lines(self, row: int = 0) -> None:
        for stream in [stream for stream, text in self._unfinished.items() if text]:
            self.write(stream, b"\n", row)

    def flush(self, final: bool, row: int = 0) -> bytes:
        """Reads what has been written, and returns it."""
        if final:
            self.end_lines(row)
        text = b"".join(self._batch)
        self._batch = []
        self._engine.feed(text)
        return text

    def beside(self, log: Log) -> Log:
        """Returns a log of records with the console's events placed among its rows."""
        printed = self._engine.log(Origin(log.origin.file))
        # A tracker records one launch. Its streams may be stored one after the other, and open with like lines.
        events = tuple(event for event in printed.events if event.kind is not EventKind.LAUNCH)
        printed = replace(printed, events=events)
        spans = np.searchsorted(self._first_lines, [event.line or 0 for event in printed.events], side="right") - 1
        rows = [self._rows_before[span] for span in spans]
        return with_console(log, _without_lines(printed), rows)

    def alone(self, format_name: str, file: str) -> Log:
        """Returns the console as a log of its own, for a format that holds only text. Call it after the last write."""
        fetch = _TextFetcher(self.flush(final=True))
        return replace(_without_lines(self._engine.log(Origin(file, fetch=fetch))), format=format_name)


def with_console(log: Log, printed: Log, event_rows: Sequence[int]) -> Log:
    """Returns `log` with the events of `printed` at `event_rows`, and with `printed` as its console.

    The log's own events come last in both.
    """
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
    """Removes the line numbers, since users have no file to open at those lines."""
    end = (log.last_words.line if log.last_words else None) or 0
    return replace(
        log,
        origin=replace(log.origin, line=None),
        events=tuple(event._replace(line=None, lines_below=end - (event.line or end)) for event in log.events),
        last_words=log.last_words._replace(line=None) if log.last_words else None,
    )


@dataclass(frozen=True)
class _TextFetcher:
    text: bytes

    def __call__(self, offsets: Sequence[int]) -> list[str]:
        return [first_frame(self.text[offset : offset + _LONGEST_LINE]) for offset in offsets]
