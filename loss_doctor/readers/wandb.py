"""wandb's own run files, `run-<id>.wandb`: history, system metrics, console output, config and exit code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Event, EventKind, Fact, Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.console import Console
from loss_doctor.readers.leveldb import BlockReader
from loss_doctor.readers.protowire import VARINT, Spans, Wire, tag
from loss_doctor.readers.stream import Stream
from loss_doctor.readers.wandb_history import HistoryTable
from loss_doctor.readers.wandb_system import SystemTable

_MAGIC = b":W&B\xe1\xbe"
_HISTORY, _OUTPUT, _CONFIG, _STATS, _RAW_OUTPUT, _RUN, _EXIT, _LOGGER_OUTPUT = map(tag, (2, 4, 5, 7, 13, 17, 18, 27))
_CTRL_C_STATUS = 255
_LONGEST_SETTING = 4096  # bytes of a value that are searched for facts


class WandbReader(StreamReader):
    name = "wandb"
    stream_type = Stream

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        # A resumed run has a folder for each start, named for its time.
        super().__init__(sorted(files, key=lambda file: file.parent.name.removeprefix("offline-")), options)
        self._blocks = [BlockReader() for _ in files]
        self._history = HistoryTable(options)
        self._system = SystemTable(options)
        self._console = Console(options)
        self._facts: dict[Fact, str] = {}
        self._config: dict[str, object] = {}
        self._exits: list[Event] = []
        self._final = False

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(_MAGIC)

    @staticmethod
    def run_key(file: Path) -> Path:
        is_in_run_folder = "run-" in file.parent.name and "run-" in file.name
        return file.parent.parent / file.name if is_in_run_folder else file

    def poll(self, final: bool) -> bool:
        self._final = final
        grew = False
        for stream, blocks in zip(self.streams, self._blocks, strict=True):
            for chunk in stream.chunks():
                self._take(blocks.feed(chunk))
                grew = True
        self._console.flush(final, self._history.store.rows)
        return grew

    def _take(self, payloads: list[bytes]) -> None:
        wire, records = Wire.of_messages(payloads)
        history, stats, configs, runs, exits, *outputs = wire.fields(
            records, _HISTORY, _STATS, _CONFIG, _RUN, _EXIT, _OUTPUT, _RAW_OUTPUT, _LOGGER_OUTPUT
        )
        rows_before = self._history.store.rows + np.searchsorted(history.owner, records.owner)
        if len(history.owner):
            self._history.add(wire, history)
        if len(stats.owner):
            self._system.add(wire, stats, rows_before[stats.owner])
        self._take_output(wire, outputs, rows_before)
        for settings in (*wire.fields(runs, tag(4)), configs):  # updates come after the start
            self._take_settings(wire, settings)
        statuses = wire.integers(wire.fields(exits, tag(1, VARINT))[0], len(exits.owner))
        for status, row in zip(statuses.tolist(), rows_before[exits.owner].tolist(), strict=True):
            kind = EventKind.INTERRUPT if status == _CTRL_C_STATUS else None
            self._exits.append(self.options.formats.exit_event(status, row, kind))

    def _take_output(self, wire: Wire, outputs: list[Spans], rows_before: Ints) -> None:
        """Passes the three kinds of output record to the console, in order. Only a logger's are whole lines."""
        writes: list[tuple[int, int, bytes]] = []
        for output, is_whole_line in zip(outputs, (False, False, True), strict=True):
            streams, texts = wire.fields(output, tag(1, VARINT), tag(1 if is_whole_line else 3))
            stream = wire.integers(streams, len(output.owner))[texts.owner].tolist()
            ended = (text.removesuffix(b"\n") + b"\n" if is_whole_line else text for text in wire.texts(texts))
            writes += zip(output.owner[texts.owner].tolist(), stream, ended, strict=True)
        for record, stream_id, text in sorted(writes):
            self._console.write(stream_id, text, int(rows_before[record]))
        self._console.flush(final=False)

    def _take_settings(self, wire: Wire, configs: Spans) -> None:
        (updates,) = wire.fields(configs, tag(1))
        keys, nested, values = wire.fields(updates, tag(1), tag(2), tag(16))
        paths: list[list[bytes]] = [[] for _ in updates.owner]
        for part in (keys, nested):
            for owner, text in zip(part.owner.tolist(), wire.texts(part), strict=True):
                paths[owner].append(text)
        settings = [
            (b".".join(paths[owner]), text)
            for owner, text in zip(values.owner.tolist(), wire.texts(values), strict=True)
            if paths[owner][:1] != [b"_wandb"]
        ]
        lines = (name + b": " + text[:_LONGEST_SETTING] for name, text in settings)
        self._facts = self.options.formats.facts_in(b"\n".join(lines).decode(errors="replace")) | self._facts
        if not self.options.hyperparameters:
            return
        for name, text in settings:
            with suppress(ValueError, RecursionError):
                self._config[name.decode(errors="replace")] = json.loads(text)

    def logs(self) -> list[Log]:
        columns, notices = self._history.columns()
        columns += self._system.columns(self._history.store.rows)
        notices += self.stream_notices()
        for file, blocks in zip(self.files, self._blocks, strict=True):
            if blocks.damaged_places and not any(other.records for other in self._blocks):
                raise LossDoctorError("it starts like a wandb run file, but holds no sound record.")
            if blocks.damaged_places:
                notices.append(f"{file.name} is damaged in {blocks.damaged_places} place(s), which were skipped.")
            elif blocks.cut_off and self._final:
                notices.append(f"The last record of {file.name} is cut off and was left out.")
        log = Log(
            self.name,
            Origin(str(self.files[0])),
            tuple(columns),
            events=tuple(self._exits),
            facts=self._facts,
            hyperparameters=dict(self._config),
            notices=tuple(notices),
        )
        return [self._console.beside(log)]
