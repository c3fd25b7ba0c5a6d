"""Reads console text. These words are used throughout:

frame    what a terminal shows at once: the text between line feeds, carriage returns or backspaces
shape    a frame with each run of digits made one mark, so that the lines of a training loop are alike (digits.py)
field    a named number on a frame (fields.py); a record is the fields that make one row of the log
meaning  the records and the event on a frame, worked out once for each shape (interpreter.py)
layout   a meaning as arrays, with which numpy extracts the fields of all frames of that shape (layouts.py)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.stream import LineFetcher
from loss_doctor.readers.text.engine import TextEngine

# Random bytes hold 9% of these; a log with a few stray bytes holds next to none.
_MOST_CONTROL_SHARE = 0.03
_STRAY_BYTES = 4
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\a\b\t\n\f\r\x1b"))


class TextReader(StreamReader):
    name = "text"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._engine = TextEngine(options)

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        controls = len(head) - len(head.translate(None, _CONTROL_BYTES))
        return controls <= _STRAY_BYTES + _MOST_CONTROL_SHARE * len(head)

    def poll(self, final: bool) -> bool:
        grew = False
        for chunk in self.streams[0].chunks():
            self._engine.feed(chunk)
            grew = True
        if final:
            self._engine.finish()
        return grew

    def logs(self) -> list[Log]:
        stream = self.streams[0]
        log = self._engine.log(Origin(str(stream.path), fetch=LineFetcher(stream.path, stream.verbatim)))
        return [replace(log, notices=(*log.notices, *self.stream_notices()))]
