"""Reads an input as it grows, and judges it with the readers and rules that `scan` uses."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from loss_doctor.display.wording import counted
from loss_doctor.errors import LossDoctorError, NothingToJudge, explained
from loss_doctor.folders import once_each
from loss_doctor.inputs import Input
from loss_doctor.model.log import Event, Log, Role
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.model.run import Live, Run
from loss_doctor.readers.base import Reader
from loss_doctor.readers.discovery import Discovery, Source

POLL_SECONDS = 0.2
# Judging again is not incremental, so it waits this many times as long as it took: about 2.5% of a core.
_REST = 40
_CLOCK_SECONDS = 1.0  # hangs need a new look even when nothing is written
_STALE_SECONDS = 3600
_SIGNS_OF_PROGRESS = (Role.STEP, Role.BUSY)


@dataclass
class _Clock:
    """When one run last moved, and when anything was last written to it."""

    progressed_at: float
    written_at: float
    mark: object = None
    longest_wait: float = 0.0

    def note(self, log: Log, run: Run, now: float) -> None:
        counters = [float(column.value[-1]) for role in _SIGNS_OF_PROGRESS for column in log.with_role(role)]
        mark = (len(run.loss or ()), [len(series) for series in run.with_role(Role.EVAL_LOSS)], str(counters))
        self.written_at = now
        if mark != self.mark:
            self.longest_wait = max(self.longest_wait, now - self.progressed_at)
            self.mark, self.progressed_at = mark, now


class Follower:
    def __init__(self, source: Input, job_alive: bool = False, clock: Callable[[], float] = time.monotonic) -> None:
        self.input = source
        self.problems: dict[str, None] = {}  # so far; a half-written file may yet mend
        self._stale_before = time.time() - _STALE_SECONDS
        self._job_alive, self._now = job_alive, clock
        self._discovery = Discovery(source.path, source.options)
        self._readers: dict[Source, Reader] = {}
        self._changed: set[Source] = set()
        self._runs: dict[Source, list[Run]] = {}
        self._clocks: dict[str, _Clock] = {}
        self._began = self._written_at = self._next_search = self._next_judgement = self._judged_at = clock()

    def poll(self) -> Outcome | None:
        """Read what is new. Gives a fresh outcome when one is due."""
        self._read(final=False)
        now = self._now()
        if now < self._next_judgement or not (self._changed or now - self._judged_at >= _CLOCK_SECONDS):
            return None
        started = time.process_time()
        outcome = self.judge()
        self._judged_at, self._next_judgement = now, now + _REST * (time.process_time() - started)
        return outcome

    def judge(self) -> Outcome:
        now, diagnoses = self._now(), list[Diagnosis]()
        while self._changed:
            self._assemble(self._changed.pop(), now)
        runs = [run for source in self._readers for run in self._runs.get(source, ())]
        for run in runs or [self.input.empty_run()]:
            clock = self._clocks.get(run.name) or _Clock(self._began, self._written_at)
            live = Live(
                now - clock.progressed_at,
                clock.longest_wait,
                now - clock.written_at,
                self.input.settings.hang_timeout,
                self._job_alive,
            )
            # A side file with no loss, in a folder where others move, has not stalled.
            if len(runs) > 1 and not run.loss:
                live = live._replace(silent_for=0.0, quiet_for=min(live.quiet_for, self.quiet_for))
            try:
                with explained():
                    diagnoses.append(self.input.diagnose(run, live))
            except LossDoctorError as error:
                self.problems[self.input.error(self.input.path, error).message] = None
        if len(diagnoses) > 1:
            diagnoses = once_each(diagnoses, self.input.path)
        return Outcome(tuple(diagnoses), (), self.input.settings.fail_on)

    @property
    def quiet_for(self) -> float:
        return self._now() - self._written_at

    @property
    def longest_wait(self) -> float:
        return max((clock.longest_wait for clock in self._clocks.values()), default=0.0)

    def finish(self, ending: Event | None = None) -> Outcome:
        """What `scan` would say now, from what has been read. `ending` is how the job is known to have ended."""
        self._next_search = self._now()
        failures = self._read(final=True)
        if not self._readers:
            return replace(self.input.scan(), fail_on=self.input.settings.fail_on)
        results: list[list[Diagnosis] | LossDoctorError] = []
        for source, reader in self._readers.items():
            try:
                with explained():
                    logs = [replace(log, events=(*log.events, ending)) if ending else log for log in reader.logs()]
                    results.append(failures.get(source) or self.input.judge(source, logs))
            except LossDoctorError as error:
                results.append(failures.get(source) or error)
        outcome = self.input.conclude(list(self._readers), results, self._discovery.problems)
        return replace(outcome, fail_on=self.input.settings.fail_on)

    def _read(self, final: bool) -> dict[Source, LossDoctorError]:
        failures = {}
        for source in self._sources():
            try:
                with explained():
                    if not all(file.exists() for file in source.files):
                        continue  # between a rotation's two steps
                    if self._readers[source].outdated():
                        self._readers[source] = source.open(self.input.options)
                        self._changed.add(source)
                    if self._readers[source].poll(final):
                        self._changed.add(source)
            except LossDoctorError as error:
                failures[source] = error
                self.problems[self.input.error(source.place, error).message] = None
        return failures

    def _sources(self) -> list[Source]:
        """A file's format may show only as it grows, and a folder gains files. Either way, reading starts over."""
        if self._now() >= self._next_search:
            started = time.process_time()
            try:
                with explained():
                    found = self._current(self._discovery.sources())
                    self._readers = {
                        source: self._readers.get(source) or source.open(self.input.options) for source in found
                    }
            except LossDoctorError as error:
                if self.input.path.exists():
                    self.problems[self.input.error(self.input.path, error).message] = None
            self._next_search = self._now() + 2 * _REST * (time.process_time() - started)
        return list(self._readers)

    def _current(self, sources: list[Source]) -> list[Source]:
        """Old logs beside a live one are history. Their failures and their silence are no news."""
        current = [source for source in sources if source.written_at() > self._stale_before]
        if len(sources) > 1 and (old := len(sources) - len(current)):
            self.problems[f"Left out, until they grow: {counted(old, 'log')} over an hour old."] = None
        return current if len(sources) > 1 else sources

    def _assemble(self, source: Source, now: float) -> None:
        try:
            with explained():
                logs = self._readers[source].logs() if source in self._readers else []
                pairs = [(log, run) for log in logs for run in self.input.runs_in(source, [log])]
        except NothingToJudge:  # the series named by --loss has not come yet
            pairs = []
        except LossDoctorError as error:
            self.problems[self.input.error(source.place, error).message] = None
            pairs = []
        self._written_at = now
        self._runs[source] = [run for _, run in pairs]
        for log, run in pairs:
            self._clocks.setdefault(run.name, _Clock(now, now)).note(log, run, now)
