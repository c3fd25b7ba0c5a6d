"""All that a job writes: its output, the logs at the paths that are followed, and its checkpoints."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from loss_doctor.live.checkpoints import CheckpointSearch, Saved
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.log import AFTER_EVERY_ROW, GUARD_NOTES, TROUBLE, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.readers import recognise
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.stream import head_of
from loss_doctor.signs.checkpoints import are_steps
from loss_doctor.signs.stops import outside_stops
from loss_doctor.sources import followed
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.files import FileSource
from loss_doctor.sources.joining import with_side_log


class JobSource(Source):
    def __init__(
        self,
        transcript: Transcript,
        paths: Sequence[str],
        options: ReadOptions,
        checkpoints: CheckpointSearch,
        earlier: Sequence[Mapping[str, Run]],
    ) -> None:
        """`earlier` has the runs, by name, as they stood before each attempt so far."""
        super().__init__(transcript.log or "job output")
        self._transcript, self._checkpoints, self._earlier = transcript, checkpoints, earlier
        self._options, self._output = options, FileSource(self.given, transcript.path, options)
        self._followed = [followed(path, options, written_after=0.0) for path in paths]
        self.superseded: set[str] = set()  # the runs of earlier attempts, where each logs to a new place
        self.unwritten: list[str] = []  # the followed paths that hold no run of the job's

    def poll(self, final: bool) -> bool:
        sources = (self._output, *self._followed)
        has_news = [source.poll(final) for source in sources]
        if self._is_taken_for_binary():
            self._options = replace(self._options, input_format="text")
            self._output = FileSource(self.given, self._transcript.path, self._options)
            return self.poll(final)
        self.errors = [error for source in sources for error in source.errors]
        self.notices = [notice for source in sources for notice in source.notices]
        if final:
            self._checkpoints.search()
        return any(has_news)

    def pieces(self) -> list[Piece]:
        return [piece for source in (self._output, *self._followed) for piece in source.pieces()]

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        def runs_of(source: Source) -> list[Run]:
            own = set(source.pieces())
            return source.runs([(piece, run) for piece, run in pieces if piece in own])

        log = self._transcript.log or ""
        printed = [replace(run, origin=replace(run.origin, file=log)) for run in runs_of(self._output)]
        written = {
            source.given: [run for run in runs_of(source) if self._is_the_jobs(run)] for source in self._followed
        }
        self.unwritten = [path for path, runs in written.items() if not any(run.objective for run in runs)]
        logged = [run for runs in written.values() for run in runs if run.objective]
        current = self._moved(logged, self._earlier[-1]) if self._earlier else []
        self.superseded = {run.name for run in logged} - {run.name for run in current} if current else set()
        if logged and len(printed) == 1 and not printed[0].objective:
            logged = self._with_output(logged, printed.pop())
        return [self._with_checkpoints(run) for run in (*printed, *logged)]

    def why_empty(self) -> str:
        return "the job printed nothing. If it logs to a file, name that with --follow."

    def _is_taken_for_binary(self) -> bool:
        """A job's output is text, whatever bytes it spills."""
        if self._options.input_format or self._output.pieces() or not self._transcript.size():
            return False
        return recognise(self._transcript.path, head_of(self._transcript.path), self._options) is None

    def _is_the_jobs(self, run: Run) -> bool:
        """A followed folder may hold other runs, and a file an old one."""
        old = self._earlier[0].get(run.name) if self._earlier else None
        if old is None or (old.pulse, old.last_words) != (run.pulse, run.last_words):
            return True
        with contextlib.suppress(OSError):
            return bool(run.origin.file) and Path(run.origin.file).stat().st_mtime > self._transcript.started_at
        return False

    def _moved(self, runs: Iterable[Run], since: Mapping[str, Run]) -> list[Run]:
        """The first attempt has written whatever is the job's."""
        is_first = since is self._earlier[0] and len(self._earlier) == 1
        return [run for run in runs if is_first or run.name not in since or _length(run) != _length(since[run.name])]

    def _with_output(self, logged: Sequence[Run], printed: Run) -> list[Run]:
        """The output says how each attempt ended. That goes to the last run that the attempt wrote to."""
        runs, owner = {run.name: run for run in logged}, logged[-1].name
        relaunches = [place + 1 for place, event in enumerate(printed.events) if event.kind is EventKind.RELAUNCH]
        for start, end, (before, after) in zip([0, *relaunches], relaunches, pairwise(self._earlier), strict=False):
            owner = next((run.name for run in self._moved(after.values(), before)[::-1] if run.name in runs), owner)
            loss = after[owner].loss if owner in after else None
            ending = replace(printed, events=printed.events[start:end]).events_of(*TROUBLE, *GUARD_NOTES)
            events = (*runs[owner].events, *(one._replace(row=int(loss.row[-1]) + 1 if loss else 0) for one in ending))
            runs[owner] = replace(runs[owner], events=tuple(sorted(events, key=lambda event: event.row)))
        owner = next((run.name for run in logged[::-1] if self.superseded and run.name not in self.superseded), owner)
        runs[owner] = _ended_by(runs[owner], replace(printed, events=printed.events[max(relaunches, default=0) :]))
        return list(runs.values())

    def _with_checkpoints(self, run: Run) -> Run:
        """Each is placed by its number if that is a step, and else by when it was written."""
        known, loss = self._checkpoints.known(), run.loss
        if loss and run.name not in self.superseded:
            self._checkpoints.note_progress(len(loss))
        if not known or loss is None:
            return replace(run, has_stepped=run.has_stepped or bool(known))
        numbers = [one.step for one in known if one.step is not None]
        by_number = loss.unit == "step" and loss.step is not None and are_steps(numbers, float(loss.axis[-1]))

        def step_of(saved: Saved) -> float:
            readings = min(self._checkpoints.readings_by(saved) or len(loss), len(loss))
            return saved.step if by_number and saved.step else float(loss.axis[readings - 1])

        # Of those with one step, the first here is taken.
        saves = (Event(EventKind.CHECKPOINT, str(one.path), -1, step=step_of(one)) for one in reversed(known))
        others = (one for one in run.events if one.kind is not EventKind.CHECKPOINT or one.row >= 0)
        return replace(run, events=(*saves, *others))


def _length(run: Run) -> int:
    return len(run.objective or ())


def _ended_by(run: Run, printed: Run) -> Run:
    """The output's bars also show that the job moves."""
    run = with_side_log(run, replace(printed, events=tuple(outside_stops(printed))))
    notes = (event._replace(row=AFTER_EVERY_ROW) for event in printed.events_of(*GUARD_NOTES))
    return replace(run, events=(*run.events, *notes), pulse=(*run.pulse, *printed.pulse), last_words=printed.last_words)
