"""Follows one attempt of a job, until it ends or must be stopped."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from loss_doctor import output
from loss_doctor.live.activity import Activity
from loss_doctor.live.announcer import Alert, Announcer
from loss_doctor.live.clock import WakingClock
from loss_doctor.live.follower import POLL_SECONDS, Follower
from loss_doctor.live.job import Job
from loss_doctor.live.ownership import Ownership
from loss_doctor.live.retention import CheckpointRetention
from loss_doctor.live.signals import Signals
from loss_doctor.live.silence import is_in_blocks
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.results import Diagnosis, Finding, Outcome, Subject, run_of
from loss_doctor.model.run import Run
from loss_doctor.pipeline import Pipeline

# After the job has exited, a `tee` of its own may still be passing its last lines on.
_SETTLE_SECONDS = 2.0
_NAME_IT = "If it is this job's, give --follow the file and not its folder."


class Failure(NamedTuple):
    """A reason to stop the job, and the outcome in which it was found."""

    outcome: Outcome
    alert: Alert


class AttemptWatcher:
    def __init__(
        self,
        job: Job,
        pipeline: Pipeline,
        transcript: Transcript,
        earlier: Mapping[str, Run],
        ownership: Ownership,
        retention: CheckpointRetention,
        follows_only_output: bool,
    ) -> None:
        """`earlier` is the runs as they stood before this attempt."""
        self._job, self._transcript, self._follows_only_output = job, transcript, follows_only_output
        self._earlier, self._ownership, self._retention = earlier, ownership, retention
        self._clock = WakingClock()
        self._activity = Activity(job.family, transcript.size)
        self._follower = Follower(pipeline, self._why_silent, self._clock)
        self._exited_at: float | None = None
        self._warned: set[str] = set()

    def next_failure(self, announcer: Announcer, signals: Signals) -> Failure | None:
        """Waits for a failure of this attempt and returns it, or returns None once the job has ended."""
        while not self._has_ended():
            self._wait()
            self._activity.sample(self._clock())
            outcome = self._follower.poll()
            self._retention.poll(outcome)
            if outcome is None:
                continue
            signals.note_progress(self._follower.silent_for)
            for alert in announcer.new_alerts(outcome):
                output.write_error("\n")  # the job's bar may be on this line
                output.warn(alert.line())
            self._warn_once(self._follower.problems)
            errors = self._reasons_to_stop(outcome)
            if errors and self._transcript.is_whole:
                return Failure(outcome, min(errors, key=lambda alert: alert.finding.caused_by is not None))
        return None

    def _wait(self) -> None:
        """Waits for the next poll. Time in which the job is held up or out of sight does not count towards a hang."""
        is_held_up = self._job.listen(POLL_SECONDS)
        if self._job.status is not None:
            return
        reason = self._why_blind()
        if reason or is_held_up:
            self._clock.skip()
        if reason:
            self._warn_once([reason])

    def _reasons_to_stop(self, outcome: Outcome) -> list[Alert]:
        """Returns this attempt's errors, and only warns of those in a run that may be another job's."""
        # A warning never stops a job, whatever the gate.
        errors = [
            Alert(run, finding)
            for run in filter(outcome.fails, outcome.diagnoses)
            for finding in run.findings
            if finding.severity == "error" and self._is_new(finding, run)
        ]
        unproven = {alert.run.name for alert in errors} & self._ownership.unproven
        self._warn_once(f"Not stopping the job for {name}, which may be another job's. {_NAME_IT}" for name in unproven)
        return [alert for alert in errors if alert.run.name not in unproven]

    def _has_ended(self) -> bool:
        """Whether the job has exited. Output that it left open is followed only while it shows training."""
        if self._job.status is None:
            return False
        self._exited_at = self._exited_at or time.monotonic()
        has_settled = time.monotonic() - self._exited_at > _SETTLE_SECONDS
        return not self._job.output_is_open or (has_settled and self._follower.silent_for > _SETTLE_SECONDS)

    def _why_blind(self) -> str:
        """Returns why the job's progress cannot be seen just now, or "" if it can."""
        if self._activity.is_suspended:
            return "The job is suspended. Waiting for it to go on."
        if not self._transcript.is_whole:
            return "No longer following the job."
        # A job also closes its output as it exits.
        if self._follows_only_output and not self._job.output_is_open and self._follower.quiet_for > _SETTLE_SECONDS:
            return "No longer following the job, which has closed its output. --follow reads a file."
        return ""

    def _why_silent(self, silent_for: float) -> str:
        if is_in_blocks(self._transcript.size()):
            return "its output comes in blocks, so lines may be held back"
        return self._activity.why_silent(silent_for)

    def _is_new(self, finding: Finding, run: Diagnosis) -> bool:
        """Whether the finding is of this attempt. Trouble that the log held before is no reason to stop it."""
        before = self._earlier.get(run.name)
        loss = run_of(run).loss
        is_of_the_job = finding.index is None or finding.traits.subject is Subject.JOB
        if before is None or before.loss is None or loss is None or is_of_the_job:
            return True
        old = before.loss.value[:-1]  # a bar may have redrawn the last
        return (finding.index or 0) > len(old) or not np.array_equal(loss.value[: len(old)], old, equal_nan=True)

    def _warn_once(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                output.warn(message)
