"""Feeds the pipeline as its source grows, and judges again only the runs that have changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from loss_doctor.diagnose.waiting import timed_symptoms
from loss_doctor.live.clock import CpuBudget, WakingClock
from loss_doctor.live.silence import is_rotated, why_unseen
from loss_doctor.model.log import Event
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.model.run import Live, Run
from loss_doctor.pipeline import Pipeline

POLL_SECONDS = 0.2  # often enough to seem immediate
# Of several logs, those that had been quiet for this long at the start are left out until they grow.
STALE_SECONDS = 3600
# Shares of a core. With the loop itself, and what is saved up, they stay below 5%.
_FOR_READING, _FOR_JUDGING, _FOR_THE_CLOCK = 0.0075, 0.015, 0.005
_CLOCK_SECONDS = 1.0  # hangs need a new check even when nothing is written


@dataclass
class _RunState:
    """When one run last made progress, when anything was last written to it, and its diagnosis."""

    progressed_at: float
    written_at: float
    latest_counts: object = None
    written: object = None  # a fingerprint of all that was written
    longest_wait: float = 0.0
    diagnosis: Diagnosis | None = None  # None once it is out of date
    by_the_clock: object = ()  # the verdicts of the rules that read the clock, as last seen

    def note(self, run: Run, now: float) -> None:
        # Each reading of a piece gives it a new origin. The rest comes from the pieces joined to it.
        written = (run.origin, run.last_words, run.events, run.notices, [len(series) for series in run.others])
        if written != self.written:
            self.written = written
            self.written_at = now
            self.diagnosis = None
        if run.latest_counts != self.latest_counts:
            self.longest_wait = max(self.longest_wait, now - self.progressed_at)
            self.latest_counts = run.latest_counts
            self.progressed_at = now
            self.diagnosis = None


class Follower:
    def __init__(
        self,
        pipeline: Pipeline,
        why_job_is_silent: Callable[[float], str] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`why_job_is_silent` is given where all the runs are one job's, which is alive.

        It returns a harmless reason for a silence of so many seconds, or "".
        """
        self.pipeline = pipeline
        self.problems: dict[str, None] = {}  # all errors and notices so far, even those that have gone away
        self._why_job_is_silent = why_job_is_silent
        self._now = clock or WakingClock()
        self._states: dict[str, _RunState] = {}
        self._began = self._now()
        self._reading = CpuBudget(_FOR_READING, self._now)
        self._judging = CpuBudget(_FOR_JUDGING, self._now)
        self._timing = CpuBudget(_FOR_THE_CLOCK, self._now, least_pause=_CLOCK_SECONDS)
        self._has_grown = False

    def poll(self) -> Outcome | None:
        """Reads what is new. Returns a fresh outcome if one is due, and else None."""
        if self._timing.allows_work:
            with self._timing.work():
                self.pipeline.feed()  # first, since unread lines may already have ended a silence
                return self.judge()
        if self._reading.allows_work:
            with self._reading.work():
                self._has_grown |= self.pipeline.feed()
        if self._has_grown and self._judging.allows_work:
            with self._judging.work():
                return self.judge(with_clock=False)
        return None

    def judge(self, with_clock: bool = True) -> Outcome:
        """Returns the diagnoses of all runs. Without the clock, only a run that has grown is judged again."""
        now = self._now()
        runs = self.pipeline.live_runs()
        self._has_grown = False
        self._states = {run.name: self._states.get(run.name) or _RunState(now, now) for run in runs}
        for run in runs:
            self._states[run.name].note(run, now)
        fresh = self.pipeline.judge(self._due(runs, now, with_clock))
        for diagnosis in fresh.diagnoses:
            self._states[diagnosis.name].diagnosis = diagnosis
        self.problems |= dict.fromkeys([*(error.message for error in fresh.errors), *self.pipeline.source.notices])
        diagnoses = filter(None, (state.diagnosis for state in self._states.values()))
        shown = tuple(diagnosis for diagnosis in diagnoses if len(runs) < 2 or self.pipeline.is_judged(diagnosis))
        return replace(fresh, diagnoses=shown, errors=())

    def _due(self, runs: Sequence[Run], now: float, with_clock: bool) -> list[Run]:
        """Returns the runs that have changed, or whose verdict time has changed, each with its `live` set."""
        due = []
        for run in runs:
            state = self._states[run.name]
            if state.diagnosis is not None and not with_clock:
                continue
            timed = replace(run, live=self._live(run, now, is_alone=len(runs) == 1))
            verdicts = timed_symptoms(timed, self.pipeline.settings) if state.diagnosis else ()
            if state.diagnosis is None or verdicts != state.by_the_clock:
                state.by_the_clock = verdicts
                due.append(timed)
        return due

    def _live(self, run: Run, now: float, is_alone: bool) -> Live:
        """Returns how long the run has been silent, with any harmless reason for that."""
        own = self._states[run.name]
        timeout = self.pipeline.settings.hang_timeout
        job_alive = self._why_job_is_silent is not None
        live = Live(now - own.progressed_at, own.longest_wait, now - own.written_at, timeout, job_alive)
        if job_alive:
            # A job has stalled only if all its runs have, and then the one that moved last says so.
            cannot_have_stalled = own is not max(self._states.values(), key=lambda state: state.progressed_at)
            live = live._replace(quiet_for=self.quiet_for, longest_wait=self.longest_wait)
        else:
            # A side file with no loss, or a part that was rotated away, has not stalled.
            cannot_have_stalled = not is_alone and (run.objective is None or is_rotated(run))
        if cannot_have_stalled:
            return live._replace(silent_for=0.0, quiet_for=self.quiet_for)
        if self.pipeline.source.errors and (is_alone or job_alive or not run.origin.file):
            return live._replace(why_silent="its log cannot be read now", timeout=None)
        jobs_reason = self._why_job_is_silent(live.silent_for) if self._why_job_is_silent else ""
        return live._replace(why_silent=jobs_reason or why_unseen(run, live))

    @property
    def quiet_for(self) -> float:
        """Seconds since anything was written to any run."""
        return self._now() - max((state.written_at for state in self._states.values()), default=self._began)

    @property
    def silent_for(self) -> float:
        """Seconds since any run made progress."""
        return self._now() - max((state.progressed_at for state in self._states.values()), default=self._began)

    @property
    def longest_wait(self) -> float:
        """The longest silence that has ended, in seconds."""
        return max((state.longest_wait for state in self._states.values()), default=0.0)

    def finish(self, ending: Event | None = None) -> Outcome:
        """Returns what `scan` would say now. `ending` is how the job is known to have ended."""
        self.pipeline.feed(final=True)
        return self.pipeline.diagnose(ending=ending)
