"""wandb's own run files, `run-<id>.wandb`: history, console output, config and exit code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Event, EventKind, Fact, Log, Origin, Role
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.leveldb import MAGIC, BlockReader
from loss_doctor.readers.markers import exit_kind, facts_in
from loss_doctor.readers.naming import without_summary
from loss_doctor.readers.protowire import VARINT, Spans, Wire, tag
from loss_doctor.readers.text.engine import TextEngine
from loss_doctor.readers.wandb_history import History

_HISTORY, _OUTPUT, _CONFIG, _RAW_OUTPUT, _RUN, _EXIT, _LOGGER_OUTPUT = map(tag, (2, 4, 5, 13, 17, 18, 27))
_CTRL_C_STATUS = 255
_LONGEST_SETTING = 4096


class _Console:
    """A record is one write, not one line, and the two streams interleave. Each is joined into lines first."""

    def __init__(self, options: ReadOptions) -> None:
        self.engine = TextEngine(options)
        self._unfinished: dict[int, bytes] = {}
        self._lines = 0
        self._line_marks: list[int] = []  # with `_row_marks`: how many history rows came before each line
        self._row_marks: list[int] = []
        self._batch: list[bytes] = []

    def write(self, stream: int, text: bytes, row: int) -> None:
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        before = self._unfinished.get(stream, b"")
        if not end and len(before) < _LONGEST_SETTING:
            self._unfinished[stream] = before + text
            return
        self._unfinished[stream] = text[end:] if end else b""
        self._batch.append(before + (text[:end] if end else text + b"\n"))
        if row != (self._row_marks[-1] if self._row_marks else -1):
            self._line_marks.append(self._lines + 1)
            self._row_marks.append(row)
        self._lines += self._batch[-1].count(b"\n")

    def flush(self, final: bool, row: int) -> None:
        for stream in list(self._unfinished) if final else ():
            self.write(stream, b"\n", row)
        self.engine.feed(b"".join(self._batch))
        self._batch.clear()

    def events(self) -> list[Event]:
        """Placed among the history's rows. Their line numbers go, since users have no such file to open."""
        events = self.engine.events()
        marks = np.searchsorted(self._line_marks, [event.line or 0 for event in events], side="right") - 1
        return [event._replace(row=self._row_marks[mark], line=None) for event, mark in zip(events, marks, strict=True)]


class WandbReader(StreamReader):
    name = "wandb"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        # A resumed run has a folder for each start, named for its time.
        super().__init__(sorted(files, key=lambda file: file.parent.name.removeprefix("offline-")), options)
        self._blocks = [BlockReader() for _ in files]
        self._history = History(options)
        self._console = _Console(options)
        self._facts: dict[Fact, str] = {}
        self._exits: list[Event] = []
        self._final = False

    @staticmethod
    def recognises(head: bytes) -> bool:
        return head.startswith(MAGIC)

    @staticmethod
    def run_key(file: Path) -> Path:
        return file.parent.parent / file.name if "run-" in file.parent.name and "run-" in file.name else file

    def poll(self, final: bool) -> bool:
        self._final, grew = final, False
        for stream, blocks in zip(self.streams, self._blocks, strict=True):
            for chunk in stream.chunks():
                self._take(blocks.feed(chunk))
                grew = True
        self._console.flush(final, self._history.store.rows)
        return grew

    def _take(self, payloads: list[bytes]) -> None:
        wire = Wire(b"".join(payloads))
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        records = Spans(np.arange(len(sizes)), np.cumsum(sizes) - sizes, np.cumsum(sizes))
        history, configs, runs, exits, *outputs = wire.fields(
            records, _HISTORY, _CONFIG, _RUN, _EXIT, _OUTPUT, _RAW_OUTPUT, _LOGGER_OUTPUT
        )
        rows_before = self._history.store.rows + np.searchsorted(history.owner, records.owner)
        if len(history.owner):
            self._history.add(wire, history)
        self._take_output(wire, outputs, rows_before)
        for settings in (configs, *wire.fields(runs, tag(4))):
            self._take_settings(wire, settings)
        statuses = wire.integers(wire.fields(exits, tag(1, VARINT))[0], len(exits.owner))
        for status, row in zip(statuses.tolist(), rows_before[exits.owner].tolist(), strict=True):
            kind = EventKind.INTERRUPT if status == _CTRL_C_STATUS else exit_kind(status)
            self._exits.append(Event(kind, f"The job exited with code {status}", row))

    def _take_output(self, wire: Wire, outputs: list[Spans], rows_before: Ints) -> None:
        writes: list[tuple[int, int, bytes]] = []
        for output, is_whole_line in zip(outputs, (False, False, True), strict=True):
            streams, texts = wire.fields(output, tag(1, VARINT), tag(1 if is_whole_line else 3))
            stream = wire.integers(streams, len(output.owner))[texts.owner].tolist()
            ended = (text.removesuffix(b"\n") + b"\n" if is_whole_line else text for text in wire.texts(texts))
            writes += zip(output.owner[texts.owner].tolist(), stream, ended, strict=True)
        for record, which, text in sorted(writes):
            self._console.write(which, text, int(rows_before[record]))
        self._console.flush(False, 0)

    def _take_settings(self, wire: Wire, configs: Spans) -> None:
        (updates,) = wire.fields(configs, tag(1))
        keys, nested, values = wire.fields(updates, tag(1), tag(2), tag(16))
        names = {
            owner: text
            for part in (keys, nested)
            for owner, text in zip(part.owner.tolist(), wire.texts(part), strict=True)
        }
        lines = (
            names.get(owner, b"") + b": " + text[:_LONGEST_SETTING]
            for owner, text in zip(values.owner.tolist(), wire.texts(values), strict=True)
            if names.get(owner) != b"_wandb"
        )
        self._facts = facts_in(b"\n".join(lines).decode(errors="replace")) | self._facts

    def logs(self) -> list[Log]:
        columns, notices = self._history.columns()
        notices += self.stream_notices()
        for file, blocks in zip(self.files, self._blocks, strict=True):
            if blocks.damaged_places and not any(other.records for other in self._blocks):
                raise LossDoctorError("it starts like a wandb run file, but holds no sound record.")
            if blocks.damaged_places:
                notices.append(f"{file.name} is damaged in {blocks.damaged_places} place(s), which were skipped.")
            elif blocks.cut_off and self._final:
                notices.append(f"The last record of {file.name} is cut off and was left out.")
        origin = Origin(str(self.files[0]))
        printed = self._console.engine.log(origin)
        facts = dict(printed.facts)
        unread = tuple(name for name in self._history.names if self.options.role(name) is Role.OTHER)
        log = Log(self.name, origin, tuple(columns), facts=facts | self._facts, notices=tuple(notices), unread=unread)
        if not log.with_role(Role.LOSS) and printed.with_role(Role.LOSS):
            last_row = self._console.engine.store.rows
            events = [event._replace(line=None) for event in printed.events] + [
                e._replace(row=last_row) for e in self._exits
            ]
            notices.append("The history holds no loss, so it was read from the console output.")
            return [replace(log, columns=printed.columns, events=tuple(events), notices=tuple(notices), printed=True)]
        events = sorted(self._console.events() + self._exits, key=lambda event: event.row)
        last_words = printed.last_words and printed.last_words._replace(line=None)
        return [without_summary(replace(log, events=tuple(events), last_words=last_words))]
