"""Follows one attempt of a job, until it ends or must be stopped."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

import numpy as np

from loss_doctor import output
from loss_doctor.live.activity import Activity
from loss_doctor.live.announcer import Announcer, News
from loss_doctor.live.clock import WakingClock
from loss_doctor.live.follower import POLL_SECONDS, Follower
from loss_doctor.live.job import Job
from loss_doctor.live.keeper import Keeper
from loss_doctor.live.ownership import Ownership
from loss_doctor.live.signals import Signals
from loss_doctor.live.silence import is_in_blocks
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.results import Diagnosis, Finding, Outcome, Subject, run_of
from loss_doctor.model.run import Run
from loss_doctor.pipeline import Pipeline

# After the job has exited, a `tee` of its own may still be passing its last lines on.
_SETTLE_SECONDS = 2.0
_NAME_IT = "If it is this job's, give --follow the file and not its folder."


class Sentry:
    def __init__(
        self,
        job: Job,
        pipeline: Pipeline,
        transcript: Transcript,
        earlier: Mapping[str, Run],
        ownership: Ownership,
        keeper: Keeper,
        hears_only_output: bool,
    ) -> None:
        """`earlier` is the runs as they stood before this attempt."""
        self._job, self._transcript, self._hears_only_output = job, transcript, hears_only_output
        self._earlier, self._ownership, self._keeper = earlier, ownership, keeper
        self._clock, self._activity = WakingClock(), Activity(job.family, transcript.size)
        self._follower = Follower(pipeline, self._doubt, self._clock)
        self._exited_at: float | None = None
        self._warned: set[str] = set()

    def next_failure(self, announcer: Announcer, signals: Signals) -> tuple[Outcome, News] | None:
        """Waits for a failure of this attempt's, or for the job's end."""
        while not self._has_ended():
            is_held_up = self._job.listen(POLL_SECONDS)
            if self._job.status is None and ((reason := self._why_blind()) or is_held_up):
                self._clock.skip()
                self._warn_once([reason] * bool(reason))
            self._activity.look(self._clock())
            outcome = self._follower.poll()
            self._keeper.look(outcome)
            if outcome is None:
                continue
            signals.note_progress(self._follower.silent_for)
            for news in announcer.news(outcome):
                output.write_error("\n")  # the job's bar may be on this line
                output.warn(news.line())
            self._warn_once(list(self._follower.problems))
            # A warning never stops a job, whatever the gate.
            failures = [
                News(run, finding)
                for run in filter(outcome.fails, outcome.diagnoses)
                for finding in run.findings
                if finding.severity == "error" and self._is_new(finding, run)
            ]
            unproven = {news.run.name for news in failures} & self._ownership.unproven
            self._warn_once(
                [f"Not stopping the job for {name}, which may be another job's. {_NAME_IT}" for name in unproven]
            )
            failures = [news for news in failures if news.run.name not in unproven]
            if failures and self._transcript.is_whole:
                return outcome, min(failures, key=lambda news: news.finding.caused_by is not None)
        return None

    def _has_ended(self) -> bool:
        """Output that the job left open is followed only while it shows training."""
        if self._job.status is None:
            return False
        self._exited_at = self._exited_at or time.monotonic()
        has_settled = time.monotonic() - self._exited_at > _SETTLE_SECONDS
        return not self._job.is_heard or (has_settled and self._follower.silent_for > _SETTLE_SECONDS)

    def _why_blind(self) -> str:
        """While there is a reason, the time does not count towards a hang."""
        if self._activity.is_suspended:
            return "The job is suspended. Waiting for it to go on."
        if not self._transcript.is_whole:
            return "No longer following the job."
        # A job also closes its output as it exits.
        if self._hears_only_output and not self._job.is_heard and self._follower.quiet_for > _SETTLE_SECONDS:
            return "No longer following the job, which has closed its output. --follow reads a file."
        return ""

    def _doubt(self, silent_for: float) -> str:
        if is_in_blocks(self._transcript.size()):
            return "its output comes in blocks, so lines may be held back"
        return self._activity.why_silent(silent_for)

    def _is_new(self, finding: Finding, run: Diagnosis) -> bool:
        """Trouble that the log held before this attempt is no reason to stop it."""
        before, loss = self._earlier.get(run.name), run_of(run).loss
        is_of_the_job = finding.index is None or finding.traits.subject is Subject.JOB
        if before is None or before.loss is None or loss is None or is_of_the_job:
            return True
        old = before.loss.value[:-1]  # a bar may have redrawn the last
        return (finding.index or 0) > len(old) or not np.array_equal(loss.value[: len(old)], old, equal_nan=True)

    def _warn_once(self, messages: Sequence[str]) -> None:
        for message in (message for message in messages if message not in self._warned):
            self._warned.add(message)
            output.warn(message)
