"""When to check a growing run again. It goes by counts and values alone, so equal logs get equal answers.

A check costs in proportion to the run's length, so regular ones grow rarer, and most are skipped while the run is calm.
In between, a streak of odd values calls for more. That only chooses the moment: what is wrong, and when to stop, is for
the rules to say.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto

import numpy as np

from loss_doctor.loop.recording import STEP
from loss_doctor.model.results import Diagnosis, run_of
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role

FEW_STEPS = 10  # the least patience of any rule
_GROWTH = 0.05  # of the run between regular checks, and so the most that slow trouble is seen late
# While nothing is wrong and the loss stays within these multiples of its level, so many regular checks in a row are
# skipped. They are most of what a step costs.
_CALM_LEVELS, _CHECKS_SKIPPED = (0.5, 1.25), 3
# A streak is checked when it is as long as the rules' usual patience, and a few times in between and after.
_STREAKS = frozenset({10, 20, 30, 50, 75, 100, 150, 200, 400})
_LONGEST_STREAK = max(_STREAKS)
_LONGEST_HABIT = 30  # up to here, a streak no longer than one that passed before needs no check
# A loss must move by more than this from its recent level to fail a run within those lengths.
_FAR_ABOVE, _FAR_BELOW = 4.0, 0.01
_RECENT_READINGS = 100  # whose median is that level
# Each kind of streak may cost as much as this many checks of the whole run, so that harmless ones cannot slow
# training, nor use up the checks for another kind. A check has a fixed cost too, here in records.
_ALLOWANCE, _FIXED_COST = 20, 50_000


class _Oddity(Enum):
    NOT_FINITE = auto()
    REPEATED = auto()
    FAR = auto()  # from the loss's recent level
    COMPANION_NOT_FINITE = auto()  # another loss, or a gradient norm


class _Streak:
    """Counts the readings in a row of one series that are odd in the same way."""

    def __init__(self) -> None:
        self.kind: _Oddity | None = None
        self.length = 0
        self._passed: Counter[_Oddity] = Counter()  # the longest of each kind that ended

    def note(self, kind: _Oddity | None, has_failed: bool) -> _Oddity | None:
        """Takes the next reading's oddity, if any. Returns the kind of streak that calls for a check now, or None.

        A streak does so at certain lengths, and as it ends if that may take a failure back.
        """
        if kind is self.kind:
            self.length += 1
            needs_check = kind and self.length in _STREAKS and self.length > min(self._passed[kind], _LONGEST_HABIT)
            return kind if needs_check else None
        ended = self.kind
        if ended and not has_failed:
            self._passed[ended] = max(self._passed[ended], self.length)
        self.kind, self.length = kind, 1
        return ended if has_failed else None


class Schedule:
    def __init__(self) -> None:
        self._records = self._checked_at = 0  # so far, and when the interval between regular checks began
        self._step = self._step_checked_at = 0.0
        self._spent: Counter[_Oddity] = Counter()  # on checks for each kind of streak, in records
        self._loss_name = "loss"  # a guess until the first check
        self._loss_streak = _Streak()
        self._last_loss = math.nan
        self._usual = 0.0, math.inf  # the range of losses that are not FAR
        self._companions: dict[str, _Streak] = {}
        self._calm_level: float | None = None  # of the loss, if the last check found nothing wrong
        self._loss_sum, self._loss_count = 0.0, 0  # since a regular check was last due
        self._skipped = 0  # regular checks in a row

    def is_due(self, record: Mapping[str, float], has_failed: bool) -> bool:
        """Whether to check the run after this record. To be called with each record, in order."""
        self._records += 1
        self._step = record.get(STEP, self._step)
        streaks_to_check = [
            streak.note(None if math.isfinite(record[name]) else _Oddity.COMPANION_NOT_FINITE, has_failed)
            for name, streak in self._companions.items()
            if name in record
        ]
        if (loss := record.get(self._loss_name)) is not None:
            streaks_to_check.append(self._loss_streak.note(self._oddity_of(loss), has_failed))
            self._last_loss = loss
            self._loss_sum += loss
            self._loss_count += 1
        if self._is_regular_check_due() and self._is_calm():
            self._skipped += 1
            self._begin_interval()
        return self._is_regular_check_due() or any(map(self._afford, filter(None, streaks_to_check)))

    def note_check(self) -> None:
        self._skipped = 0
        self._calm_level = None
        self._begin_interval()

    def _begin_interval(self) -> None:
        self._checked_at, self._step_checked_at = self._records, self._step
        self._loss_sum, self._loss_count = 0.0, 0

    def _is_calm(self) -> bool:
        if self._calm_level is None or not self._loss_count or self._skipped >= _CHECKS_SKIPPED:
            return False
        lowest, highest = (self._calm_level * factor for factor in _CALM_LEVELS)
        return lowest < self._loss_sum / self._loss_count < highest

    def learn_from(self, diagnosis: Diagnosis) -> None:
        """Learns from a check which series to watch for streaks, and the loss's level."""
        run = run_of(diagnosis)
        if run.loss is None:
            return
        self._loss_name = run.loss.name
        companions = (*run.with_role(Role.LOSS), *run.with_role(Role.GRAD_NORM))
        self._companions = {series.name: self._companions.get(series.name) or _Streak() for series in companions}
        if self._loss_streak.kind is _Oddity.FAR and self._loss_streak.length <= _LONGEST_STREAK:
            return  # to take the far level for the usual one would end the streak
        recent = np.abs(run.loss.value[-_RECENT_READINGS:])
        recent = recent[np.isfinite(recent)]
        if not len(recent):
            return
        level = float(np.sort(recent)[len(recent) // 2])
        self._usual = _FAR_BELOW * level, _FAR_ABOVE * level
        # A reward can collapse, and a baseline pull ahead, while the loss stays where it is.
        is_told_by_loss = run.kind is TrainingKind.SUPERVISED and not run.baselines
        if is_told_by_loss and all(finding.severity == "info" for finding in diagnosis.findings):
            self._calm_level = level

    def _oddity_of(self, loss: float) -> _Oddity | None:
        if not math.isfinite(loss):
            return _Oddity.NOT_FINITE
        if loss == self._last_loss:
            return _Oddity.REPEATED
        return None if self._usual[0] <= abs(loss) <= self._usual[1] else _Oddity.FAR

    def _is_regular_check_due(self) -> bool:
        """Whether the run has grown enough for a regular check."""
        new = self._records - self._checked_at
        return new >= _GROWTH * self._checked_at and max(new, self._step - self._step_checked_at) >= FEW_STEPS

    def _afford(self, kind: _Oddity) -> bool:
        """Charges one check to this kind of streak, or returns False if its allowance is used up."""
        cost = self._records + _FIXED_COST
        if self._spent[kind] + cost > _ALLOWANCE * cost:
            return False
        self._spent[kind] += cost
        return True
