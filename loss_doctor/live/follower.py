"""Feeds the pipeline as its source grows, and judges again only the runs that have changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from loss_doctor.diagnose.waiting import verdicts_by_the_clock
from loss_doctor.live.clock import Rest, WakingClock
from loss_doctor.live.silence import is_rotated, why_unseen
from loss_doctor.model.log import Event
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.model.run import Live, Run
from loss_doctor.pipeline import Pipeline

POLL_SECONDS = 0.2
# Of several logs, those that had been quiet for this long at the start are left out until they grow.
STALE_SECONDS = 3600
# Shares of a core. With the loop itself, and what is saved up, they stay below 5%.
_FOR_READING, _FOR_JUDGING, _FOR_THE_CLOCK = 0.0075, 0.015, 0.005
_CLOCK_SECONDS = 1.0  # hangs need a new look even when nothing is written


@dataclass
class _Followed:
    """When one run last moved, when anything was last written to it, and what was said of it."""

    progressed_at: float
    written_at: float
    latest_counts: object = None
    written: object = None
    longest_wait: float = 0.0
    diagnosis: Diagnosis | None = None  # while that is current
    by_the_clock: object = ()

    def note(self, run: Run, now: float) -> None:
        # Each reading of a piece gives it a new origin. The rest comes from the pieces joined to it.
        written = (run.origin, run.last_words, run.events, run.notices, [len(series) for series in run.others])
        if written != self.written:
            self.written, self.written_at, self.diagnosis = written, now, None
        if run.latest_counts != self.latest_counts:
            self.longest_wait = max(self.longest_wait, now - self.progressed_at)
            self.latest_counts, self.progressed_at, self.diagnosis = run.latest_counts, now, None


class Follower:
    def __init__(
        self,
        pipeline: Pipeline,
        job_doubt: Callable[[float], str] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`job_doubt` is given where all the runs are one job's, which is alive. It may excuse so long a silence."""
        self.pipeline = pipeline
        self.problems: dict[str, None] = {}  # so far; a half-written file may yet mend
        self._job_doubt, self._now = job_doubt, clock or WakingClock()
        self._followed: dict[str, _Followed] = {}
        self._began = self._now()
        self._reading, self._judging = Rest(_FOR_READING, self._now), Rest(_FOR_JUDGING, self._now)
        self._timing = Rest(_FOR_THE_CLOCK, self._now, least=_CLOCK_SECONDS)
        self._has_news = False

    def poll(self) -> Outcome | None:
        """Read what is new. Gives a fresh outcome when one is due."""
        if self._timing.is_over:
            with self._timing.work():
                self.pipeline.feed()  # with news unread, a silence may already have ended
                return self.judge()
        if self._reading.is_over:
            with self._reading.work():
                self._has_news |= self.pipeline.feed()
        if self._has_news and self._judging.is_over:
            with self._judging.work():
                return self.judge(with_clock=False)
        return None

    def judge(self, with_clock: bool = True) -> Outcome:
        now, runs, self._has_news = self._now(), self.pipeline.live_runs(), False
        self._followed = {run.name: self._followed.get(run.name) or _Followed(now, now) for run in runs}
        for run in runs:
            self._followed[run.name].note(run, now)
        due = []
        for run in runs:
            followed = self._followed[run.name]
            if followed.diagnosis is None or with_clock:
                timed = replace(run, live=self._live(run, now, is_alone=len(runs) == 1))
                said = verdicts_by_the_clock(timed, self.pipeline.settings) if followed.diagnosis else None
                if followed.diagnosis is None or said != followed.by_the_clock:
                    followed.by_the_clock = said or ()
                    due.append(timed)
        fresh = self.pipeline.judge(due)
        for diagnosis in fresh.diagnoses:
            self._followed[diagnosis.name].diagnosis = diagnosis
        self.problems |= dict.fromkeys([*(error.message for error in fresh.errors), *self.pipeline.source.notices])
        diagnoses = filter(None, (followed.diagnosis for followed in self._followed.values()))
        shown = tuple(one for one in diagnoses if len(runs) < 2 or self.pipeline.is_judged(one))
        return replace(fresh, diagnoses=shown, errors=())

    def _live(self, run: Run, now: float, is_alone: bool) -> Live:
        own = self._followed[run.name]
        timeout = self.pipeline.settings.hang_timeout
        live = Live(now - own.progressed_at, own.longest_wait, now - own.written_at, timeout, bool(self._job_doubt))
        if self._job_doubt:
            # A job has stalled only if all its runs have, and then the one that moved last says so.
            is_aside = own is not max(self._followed.values(), key=lambda one: one.progressed_at)
            live = live._replace(quiet_for=self.quiet_for, longest_wait=self.longest_wait)
        else:
            # A side file with no loss, or a part that was rotated away, has not stalled.
            is_aside = not is_alone and (run.objective is None or is_rotated(run))
        if is_aside:
            return live._replace(silent_for=0.0, quiet_for=self.quiet_for)
        if self.pipeline.source.errors and (is_alone or self._job_doubt or not run.origin.file):
            return live._replace(why_silent="its log cannot be read now", timeout=None)
        of_the_job = self._job_doubt(live.silent_for) if self._job_doubt else ""
        return live._replace(why_silent=of_the_job or why_unseen(run, live))

    @property
    def quiet_for(self) -> float:
        return self._now() - max((one.written_at for one in self._followed.values()), default=self._began)

    @property
    def silent_for(self) -> float:
        return self._now() - max((one.progressed_at for one in self._followed.values()), default=self._began)

    @property
    def longest_wait(self) -> float:
        return max((one.longest_wait for one in self._followed.values()), default=0.0)

    def finish(self, ending: Event | None = None) -> Outcome:
        """What `scan` would say now. `ending` is how the job is known to have ended."""
        self.pipeline.feed(final=True)
        return self.pipeline.diagnose(ending=ending)
