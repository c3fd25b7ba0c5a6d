"""Decides whether a failed job is started again, and from where."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.live.checkpoints import CheckpointSearch, SavedCheckpoint
from loss_doctor.model.ending import ending_of
from loss_doctor.model.log import EventKind, Topic
from loss_doctor.model.results import Diagnosis, Finding, Subject, run_of
from loss_doctor.rules import NEVER_STARTED

_PLACEHOLDER = "{checkpoint}"
# Without its numbers and durations, a finding's message says in which way the run failed.
_AMOUNT = re.compile(r"[\d.,]+(?: (?:s|min|h|days)\b)?")


class Attempt(NamedTuple):
    number: int = 1
    checkpoint: str | None = None

    def environment(self) -> dict[str, str]:
        return {"LOSSDOCTOR_ATTEMPT": str(self.number), "LOSSDOCTOR_CHECKPOINT": self.checkpoint or ""}


class GiveUp(Exception):
    """The job is not started again, for the reason given."""


class Recovery:
    def __init__(self, retries: int, resume_with: str | None, checkpoints: CheckpointSearch) -> None:
        if resume_with is not None and not retries:
            raise LossDoctorError("--resume-with needs --retries.")
        try:
            self._arguments = shlex.split(resume_with or "")
        except ValueError as error:
            raise LossDoctorError(f"--resume-with cannot be split into arguments: {error}.") from error
        self.attempts = retries + 1
        self.checkpoints = checkpoints
        self._furthest: dict[str, float] = {}  # how far the run had got when it last failed in each way
        self._unreadable: set[str] = set()  # checkpoints that an attempt failed to load
        self._unsafe: set[SavedCheckpoint] = set()  # a later attempt may save a good one under the same name

    def command(self, command: Sequence[str], attempt: Attempt) -> list[str]:
        lacks_checkpoint = attempt.checkpoint is None and any(_PLACEHOLDER in argument for argument in self._arguments)
        added = [] if attempt.number == 1 or lacks_checkpoint else self._arguments
        return [*command, *(argument.replace(_PLACEHOLDER, attempt.checkpoint or "") for argument in added)]

    def next_attempt(self, attempt: Attempt, failed: Sequence[Diagnosis]) -> Attempt:
        """Returns the attempt to make after this failed one, or raises GiveUp."""
        failures = [(run, finding) for run in failed for finding in run.findings if finding.severity == "error"]
        run, failure = _deciding_failure(failures)
        unsafe = {PurePath(path).name for _, finding in failures for path in finding.unsafe_checkpoints}
        self._unsafe |= {saved for saved in self.checkpoints.known() if saved.path.name in unsafe}
        if attempt.number == self.attempts:
            raise GiveUp(f"all {self.attempts} attempts have failed")
        if attempt.checkpoint and not self._unreadable and self._could_not_load(failure, run):
            self._unreadable.add(attempt.checkpoint)
            if earlier := self._newest_on_disk():
                return Attempt(attempt.number + 1, earlier)
        if not failure.retryable:
            raise GiveUp("a restart would not cure this")
        checkpoint = self._checkpoint(failure, attempt)
        kind = _AMOUNT.sub("", failure.message)
        reached = _position(failure, run)
        # `last.pt` keeps its name as the run goes on.
        is_newer = checkpoint != attempt.checkpoint or (failure.step is None and self.checkpoints.has_gained)
        if kind in self._furthest and reached <= self._furthest[kind] and not is_newer:
            raise GiveUp("it failed in the same way, and got no further")
        self._furthest[kind] = reached
        return Attempt(attempt.number + 1, checkpoint)

    def _could_not_load(self, failure: Finding, run: Diagnosis) -> bool:
        """Whether the attempt died loading its checkpoint. A job that was killed as it saved leaves half of one."""
        got_further = _position(failure, run) != max(self._furthest.values())
        death = ending_of(run_of(run)).failure
        return not got_further and death is not None and Topic.UNREADABLE in death.culprit.topics

    def _checkpoint(self, failure: Finding, attempt: Attempt) -> str | None:
        """Returns the checkpoint to resume from after this failure, or None to start from scratch."""
        named = failure.checkpoint
        if named and os.path.exists(named) and named not in self._unreadable:  # noqa: PTH110 - it may be any text
            return named
        # After trouble in the weights, a checkpoint with no step cannot be shown to be older.
        weights_are_sound = failure.traits.subject is Subject.JOB or failure.rule == NEVER_STARTED.name
        return (self._newest_on_disk() or attempt.checkpoint) if weights_are_sound else None

    def _newest_on_disk(self) -> str | None:
        paths = (str(saved.path) for saved in reversed(self.checkpoints.known()) if saved not in self._unsafe)
        return next((path for path in paths if path not in self._unreadable), None)


def _deciding_failure(failures: Sequence[tuple[Diagnosis, Finding]]) -> tuple[Diagnosis, Finding]:
    """Returns the failure that decides on a retry. An incurable one comes first, then a cause before its effects."""
    # An earlier attempt's failure stands until the run has got past it, but has had its retry.
    latest = [(run, finding) for run, finding in failures if _is_of_last_attempt(finding, run)]
    return min(latest or failures, key=lambda pair: (bool(pair[1].retryable), pair[1].caused_by is not None))


def _position(failure: Finding, run: Diagnosis) -> float:
    """Returns how far the run had got at the failure, in steps or else in readings."""
    loss = run_of(run).loss
    if loss is None or failure.index is None or (failure.step is not None and loss.epoch is None):
        return failure.step or 0.0
    if loss.step is not None:
        return float(loss.axis[failure.index])
    # Readings with no steps are counted within their attempt.
    return float(failure.index - max(map(loss.count_before, (0, *_relaunch_rows(run)))))


def _is_of_last_attempt(failure: Finding, run: Diagnosis) -> bool:
    loss = run_of(run).loss
    if loss is None or failure.index is None or failure.traits.subject is Subject.JOB:
        return True
    return failure.index >= loss.count_before(max(_relaunch_rows(run), default=0))


def _relaunch_rows(run: Diagnosis) -> list[int]:
    return [event.row for event in run_of(run).events_of(EventKind.RELAUNCH)]
