"""Takes one run's records as they come, and puts them through the pipeline when that is due."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError, NothingToJudge
from loss_doctor.loop.messages import Messages
from loss_doctor.loop.recording import STEP, Recording, as_number
from loss_doctor.loop.schedule import FEW_STEPS, Schedule
from loss_doctor.model import limits
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind, Fact, Log, Origin
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.model.run import Live, Run
from loss_doctor.pipeline import Pipeline
from loss_doctor.readers.records import flattened
from loss_doctor.settings import Settings
from loss_doctor.sources.base import MemorySource

_RECORDS_WITHOUT_A_LOSS = 100  # before that is worth saying; other things may be logged first


class Judge:
    def __init__(
        self, settings: Settings, baselines: tuple[Run, ...], messages: Messages, writer: str = "python"
    ) -> None:
        self.name = "training"
        self.facts: dict[Fact, str] = {}
        self.events: list[Event] = []
        self.latest = Outcome()  # of the last scheduled check
        self.has_failed = False
        self._settings, self._baselines, self._messages, self._writer = settings, baselines, messages, writer
        self._recording = Recording()
        self._schedule = Schedule()
        self._waiting: list[dict[str, Any]] = []  # records that may hold tensors which have not been read yet
        self._is_due = False
        self._left_out: dict[str, None] = {}  # the names of losses that were not single numbers

    def add(self, values: Mapping[str, object], step: object = None) -> bool:
        """Adds one record, and returns whether the run was judged anew."""
        record = self._numbers_in(values)
        step = as_number(step)
        if step is not None:
            record[STEP] = step
        self._waiting.append(record)
        if self._may_wait():
            return False
        self._record_waiting()
        if not self._is_due:
            return False
        self._check()
        return True

    def diagnosis(self, finished: bool, ending: Event | None = None) -> Diagnosis:
        """Returns the diagnosis of all that was added. Asking changes no later decision, so one rank may ask alone."""
        recording = self._recording
        if self._waiting:
            recording = deepcopy(recording)
            for record in self._waiting:
                recording.add(_read(record))
        outcome = self._judged(recording, finished, ending)
        if not outcome.diagnoses:
            raise NothingToJudge(self._why_unjudged())
        return outcome.diagnoses[0]

    def not_finite_streak(self, most: int) -> int:
        """Returns how many of the last recorded losses or gradient norms are NaN or infinite, up to `most`."""
        names = (self._settings.loss or "loss", "grad_norm")
        return max(self._recording.not_finite_streak(name, most) for name in names)

    def note_checkpoint(self, path: str, step: float | None = None) -> None:
        """Notes a checkpoint that was saved after the last record."""
        row = self._recording.rows + len(self._waiting)
        self.events.append(Event(EventKind.CHECKPOINT, path, row, step=step, path=path))

    def _numbers_in(self, values: Mapping[str, object]) -> dict[str, Any]:
        record = {}
        for name, value in flattened(values):
            if (number := as_number(value)) is not None:
                record[name] = number
            elif value is not None and self._settings.formats.vocabulary.mentions_loss(name):
                self._left_out[name] = None
        return record

    def _may_wait(self) -> bool:
        """Whether the waiting records can stay unread. Tensors on a GPU are read every few steps, as that stalls it."""
        first, last = self._waiting[0], self._waiting[-1]
        if all(type(value) is float for value in first.values()):
            return False
        first_step, last_step = first.get(STEP), last.get(STEP)
        passed = last_step - first_step if isinstance(first_step, float) and isinstance(last_step, float) else 0
        return max(len(self._waiting), passed) < FEW_STEPS

    def _record_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for record in map(_read, waiting):
            self._recording.add(record)
            self._is_due |= self._schedule.is_due(record, self.has_failed)

    def _check(self) -> None:
        # First, so that a check which raises is neither tried again at each step nor leaves a stale failure.
        self._is_due = self.has_failed = False
        self._schedule.note_check()
        self.latest = self._judged(self._recording, finished=False)
        for diagnosis in self.latest.diagnoses:
            # A warning never stops training, whatever the gate.
            self.has_failed = diagnosis.verdict == "failed" and self.latest.fails(diagnosis)
            self._schedule.learn_from(diagnosis)
        if not self.latest.diagnoses and self._recording.rows >= _RECORDS_WITHOUT_A_LOSS:
            self._messages.say_once("no loss", self._why_unjudged())

    def _judged(self, recording: Recording, finished: bool, ending: Event | None = None) -> Outcome:
        """Judges a recording. With neither a loss nor trouble there is no diagnosis, since that is not healthy."""
        # The caller's word settles which is the loss, however it behaves.
        loss = self._settings.loss or ("loss" if "loss" in recording.names else None)
        events = (*self.events, *self._deletions())
        log = Log(self._writer, Origin(""), recording.columns(), events=events, facts=dict(self.facts))
        source = MemorySource(self.name, replace(log, notices=self._notices()))
        pipeline = Pipeline(source, replace(self._settings, loss=loss), self._baselines)
        outcome = pipeline.diagnose(None if finished else lambda run: Live(job_alive=True), ending)
        # The lack of a loss is an error too once finished, but one that is worded for the command line.
        if outcome.errors and (pipeline.errors() or any(run.loss for run in pipeline.runs())):
            raise LossDoctorError(outcome.errors[0].message)
        return replace(outcome, diagnoses=tuple(filter(pipeline.is_judged, outcome.diagnoses)), errors=())

    def _deletions(self) -> list[Event]:
        """Returns an event for each deleted checkpoint. One in a bucket or on another node cannot be looked for."""
        paths = (Path(path) for path in dict.fromkeys(event.path for event in self.events) if path)
        gone = (str(path) for path in paths if path.parent.is_dir() and not path.exists())
        return [Event(EventKind.CHECKPOINT_REMOVED, path, AFTER_EVERY_ROW, path=path) for path in gone]

    def _notices(self) -> tuple[str, ...]:
        notices = []
        if self._left_out:
            notices.append(f"Left out values of {listed(self._left_out)} that were not single numbers.")
        if self._recording.is_full:
            notices.append(f"Only the first {limits.SERIES:,} series were kept.")
        return tuple(notices)

    def _why_unjudged(self) -> str:
        wanted = f"series named {self._settings.loss!r}" if self._settings.loss else "training loss"
        names = listed(name for name in self._recording.names if name != STEP)
        sentences = [f"Nothing is judged: no {wanted} has been logged.", *self._notices()]
        if names:
            sentences.append(f"Numbers seen: {names}. Name the loss with loss=NAME.")
        return " ".join(sentences)


def _read(record: Mapping[str, Any]) -> dict[str, float]:
    """Returns the record with its tensors read as floats, and without a step that is not finite."""
    numbers = {name: float(value) for name, value in record.items()}
    if not math.isfinite(numbers.get(STEP, 0)):
        del numbers[STEP]
    return numbers
