"""All that a job writes: its output, the logs at the paths that are followed, and its checkpoints."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from loss_doctor.live.checkpoints import CheckpointSearch
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.log import AFTER_EVERY_ROW, GUARD_NOTES, TROUBLE, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.readers.base import ReadOptions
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
        self._output = FileSource(self.given, transcript.path, options)
        self._followed = [followed(path, options, written_after=0.0) for path in paths]
        self.unwritten: list[str] = []  # the followed paths that hold no run of the job's

    def poll(self, final: bool) -> bool:
        sources = (self._output, *self._followed)
        has_news = [source.poll(final) for source in sources]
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
        if logged and len(printed) == 1 and not printed[0].objective:
            logged[-1] = self._with_output(logged[-1], printed.pop())
        return [self._with_checkpoints(run) for run in (*printed, *logged)]

    def why_empty(self) -> str:
        return "the job printed nothing. If it logs to a file, name that with --follow."

    def _is_the_jobs(self, run: Run) -> bool:
        """A followed folder may hold other runs, and a file an old one."""
        old = self._earlier[0].get(run.name) if self._earlier else None
        if old is None or (old.pulse, old.last_words) != (run.pulse, run.last_words):
            return True
        with contextlib.suppress(OSError):
            return bool(run.origin.file) and Path(run.origin.file).stat().st_mtime > self._transcript.started_at
        return False

    def _with_output(self, run: Run, printed: Run) -> Run:
        """The output says how each attempt ended, and its bars show that the job moves."""
        relaunches = [place + 1 for place, event in enumerate(printed.events) if event.kind is EventKind.RELAUNCH]
        events = list(run.events)
        for start, end, after in zip([0, *relaunches], relaunches, self._earlier[1:], strict=False):
            loss = after[run.name].loss if run.name in after else None
            ending = replace(printed, events=printed.events[start:end]).events_of(*TROUBLE, *GUARD_NOTES)
            events += [event._replace(row=int(loss.row[-1]) + 1 if loss else 0) for event in ending]
        last = replace(printed, events=printed.events[max(relaunches, default=0) :])
        run = replace(run, events=tuple(sorted(events, key=lambda event: event.row)))
        run = with_side_log(run, replace(last, events=tuple(outside_stops(last))))
        notes = (event._replace(row=AFTER_EVERY_ROW) for event in last.events_of(*GUARD_NOTES))
        return replace(run, events=(*run.events, *notes), pulse=(*run.pulse, *last.pulse), last_words=last.last_words)

    def _with_checkpoints(self, run: Run) -> Run:
        known = self._checkpoints.known()
        # Their numbers mean nothing to a loss that is counted in epochs.
        counts_steps = run.loss is not None and run.loss.unit == "step" and run.loss.step is not None
        numbered = (one for one in known if one.step and counts_steps)
        saves = (Event(EventKind.CHECKPOINT, str(one.path), -1, step=one.step) for one in numbered)
        return replace(run, events=(*saves, *run.events), has_stepped=run.has_stepped or bool(known))
