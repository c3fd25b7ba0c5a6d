"""Feeds the pipeline as its source grows, and keeps the clock that the rules for live runs need."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from loss_doctor.model.log import Event
from loss_doctor.model.results import Outcome
from loss_doctor.model.run import Live, Run
from loss_doctor.pipeline import Pipeline

POLL_SECONDS = 0.2
# Of several logs, those that had been quiet for this long at the start are left out until they grow.
STALE_SECONDS = 3600
# Judging again is not incremental, so it waits this many times as long as it took: about 2.5% of a core.
_REST = 40
_CLOCK_SECONDS = 1.0  # hangs need a new look even when nothing is written


@dataclass
class _Clock:
    """When one run last moved, and when anything was last written to it."""

    progressed_at: float
    written_at: float
    pulse: object = None
    written: object = None
    longest_wait: float = 0.0

    def note(self, run: Run, now: float) -> None:
        # Each reading of a piece gives it a new origin.
        if (run.origin, run.last_words) != self.written:
            self.written, self.written_at = (run.origin, run.last_words), now
        if run.pulse != self.pulse:
            self.longest_wait = max(self.longest_wait, now - self.progressed_at)
            self.pulse, self.progressed_at = run.pulse, now


class Follower:
    def __init__(
        self, pipeline: Pipeline, job_alive: bool = False, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.pipeline = pipeline
        self.problems: dict[str, None] = {}  # so far; a half-written file may yet mend
        self._job_alive, self._now = job_alive, clock
        self._clocks: dict[str, _Clock] = {}
        self._began = self._next_judgement = self._judged_at = clock()
        self._has_news = False

    def poll(self) -> Outcome | None:
        """Read what is new. Gives a fresh outcome when one is due."""
        self._has_news |= self.pipeline.feed()
        now = self._now()
        if now < self._next_judgement or not (self._has_news or now - self._judged_at >= _CLOCK_SECONDS):
            return None
        started = time.process_time()
        outcome = self.judge()
        self._judged_at, self._next_judgement = now, now + _REST * (time.process_time() - started)
        return outcome

    def judge(self) -> Outcome:
        now, runs, self._has_news = self._now(), self.pipeline.runs(), False
        for run in runs:
            self._clocks.setdefault(run.name, _Clock(now, now)).note(run, now)

        def live(run: Run) -> Live:
            clock = self._clocks.get(run.name) or _Clock(self._began, self._began)
            timeout = self.pipeline.settings.hang_timeout
            state = Live(
                now - clock.progressed_at, clock.longest_wait, now - clock.written_at, timeout, self._job_alive
            )
            # A side file with no loss, in a folder where others move, has not stalled.
            is_aside = len(runs) > 1 and not run.loss
            return state._replace(silent_for=0.0, quiet_for=self.quiet_for) if is_aside else state

        outcome = self.pipeline.diagnose(live)
        self.problems |= dict.fromkeys([*(error.message for error in outcome.errors), *self.pipeline.source.notices])
        shown = [one for one in outcome.diagnoses if len(runs) < 2 or one.loss or one.verdict != "healthy"]
        return replace(outcome, diagnoses=tuple(shown), errors=())

    @property
    def quiet_for(self) -> float:
        return self._now() - max((clock.written_at for clock in self._clocks.values()), default=self._began)

    @property
    def longest_wait(self) -> float:
        return max((clock.longest_wait for clock in self._clocks.values()), default=0.0)

    def finish(self, ending: Event | None = None) -> Outcome:
        """What `scan` would say now. `ending` is how the job is known to have ended."""
        self.pipeline.feed(final=True)
        return self.pipeline.diagnose(ending=ending)
