"""All that a job writes: its output, the logs at the paths that are followed, and its checkpoints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from loss_doctor.live.attempts import Attempts
from loss_doctor.live.checkpoints import CheckpointSearch
from loss_doctor.live.ownership import Ownership
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.run import Run
from loss_doctor.readers import recognise
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.stream import head_of
from loss_doctor.sources import followed
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.files import FileSource


class JobSource(Source):
    def __init__(
        self,
        transcript: Transcript,
        paths: Sequence[str],
        options: ReadOptions,
        checkpoints: CheckpointSearch,
        ownership: Ownership,
        earlier: Sequence[Mapping[str, Run]],
    ) -> None:
        """`earlier` has the runs, by name, as they stood before each attempt so far."""
        super().__init__(transcript.log or "job output")
        self._transcript, self._checkpoints = transcript, checkpoints
        self._ownership, self._options = ownership, options
        self._attempts = Attempts(earlier)
        self._output = FileSource(self.given, transcript.path, options)
        self._followed = [followed(path, options, written_after=0.0) for path in paths]
        # As of the last call of `runs`:
        self.superseded: set[str] = set()  # the names of the runs that earlier attempts wrote
        self.unwritten: list[str] = []  # the followed paths that hold no run of the job's

    def poll(self, final: bool) -> bool:
        sources = (self._output, *self._followed)
        grew = [source.poll(final) for source in sources]
        if self._is_taken_for_binary():
            self._options = replace(self._options, input_format="text")
            self._output = FileSource(self.given, self._transcript.path, self._options)
            return self.poll(final)
        self.errors = [error for source in sources for error in source.errors]
        self.notices = [notice for source in sources for notice in source.notices]
        return any(grew)

    def pieces(self) -> list[Piece]:
        return [piece for source in (self._output, *self._followed) for piece in source.pieces()]

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        def runs_of(source: Source) -> list[Run]:
            own = set(source.pieces())
            return source.runs([(piece, run) for piece, run in pieces if piece in own])

        log = self._transcript.log or ""
        printed = [replace(run, origin=replace(run.origin, file=log)) for run in runs_of(self._output)]
        written = {source.given: self._ownership.of_the_job(source, runs_of(source)) for source in self._followed}
        self.unwritten = [path for path, runs in written.items() if not any(run.objective for run in runs)]
        logged = [run for runs in written.values() for run in runs if run.objective]
        self.superseded = self._attempts.superseded(logged)
        if logged and len(printed) == 1 and not printed[0].objective:
            logged = self._attempts.with_output(logged, printed.pop())
        for run in (*printed, *logged):
            if run.loss and run.name not in self.superseded:
                self._checkpoints.note_progress(len(run.loss))
        return list(map(self._checkpoints.added_to, (*printed, *logged)))

    def why_empty(self) -> str:
        return "the job printed nothing. If it logs to a file, name that with --follow."

    def _is_taken_for_binary(self) -> bool:
        """Whether no reader recognises the job's output. It is text, whatever bytes the job spills into it."""
        if self._options.input_format or self._output.pieces() or not self._transcript.size():
            return False
        return recognise(self._transcript.path, head_of(self._transcript.path), self._options) is None
