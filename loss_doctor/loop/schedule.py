"""When to judge a growing run again. It goes by counts and values alone, so equal logs get equal answers.

A look costs in proportion to the run's length, so regular ones grow rarer, and most are left out while the
run is calm. In between, a streak of odd values
calls for more. That only chooses the moment: what is wrong, and when to stop, is for the rules to say.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto

import numpy as np

from loss_doctor.loop.recording import STEP
from loss_doctor.model.results import Diagnosis, run_of
from loss_doctor.model.run import Role, TrainingKind

FEW_STEPS = 10  # the least patience of any rule
_GROWTH = 0.05  # of the run between regular looks, and so the most that slow trouble is seen late
# While nothing is wrong and the loss stays within these multiples of its level, so many regular looks in a row are
# left out. They are most of what a step costs.
_CALM_LEVELS, _LOOKS_LEFT_OUT = (0.5, 1.25), 3
# A streak is looked at when it is as long as the rules' usual patience, and a few times in between and after.
_STREAKS = frozenset({10, 20, 30, 50, 75, 100, 150, 200, 400})
_LONGEST_STREAK = max(_STREAKS)
_LONGEST_HABIT = 30  # up to here, a streak no longer than one that passed before is no news
# A loss must move by more than this from its recent level to fail a run within those lengths.
_FAR_ABOVE, _FAR_BELOW = 4.0, 0.01
_RECENT_READINGS = 100
# Each kind of streak may cost as much as this many looks at the whole run, so that harmless ones cannot slow
# training, nor use up the looks for another kind. A look has a fixed cost too, here in records.
_ALLOWANCE, _FIXED_COST = 20, 50_000


class _Odd(Enum):
    NOT_FINITE = auto()
    REPEATED = auto()
    FAR = auto()
    COMPANION_NOT_FINITE = auto()


class _Streak:
    def __init__(self) -> None:
        self.kind: _Odd | None = None
        self.length = 0
        self._passed: Counter[_Odd] = Counter()  # the longest of each kind that ended

    def note(self, kind: _Odd | None, has_failed: bool) -> _Odd | None:
        """Its kind if it is worth a look. So is its end, if that may take a failure back."""
        if kind is self.kind:
            self.length += 1
            is_news = kind and self.length in _STREAKS and self.length > min(self._passed[kind], _LONGEST_HABIT)
            return kind if is_news else None
        ended = self.kind
        if ended and not has_failed:
            self._passed[ended] = max(self._passed[ended], self.length)
        self.kind, self.length = kind, 1
        return ended if has_failed else None


class Schedule:
    def __init__(self) -> None:
        self._records = self._looked_at = 0
        self._step = self._step_looked_at = 0.0
        self._spent: Counter[_Odd] = Counter()
        self._loss, self._loss_streak, self._last_loss = "loss", _Streak(), math.nan  # a guess until the first look
        self._usual = 0.0, math.inf
        self._companions: dict[str, _Streak] = {}
        self._calm_level: float | None = None  # of the loss, if the last look found nothing wrong
        self._loss_sum, self._loss_count = 0.0, 0  # since a regular look was last due
        self._left_out = 0

    def is_due(self, record: Mapping[str, float], has_failed: bool) -> bool:
        """Is told of each record, in order."""
        self._records += 1
        self._step = record.get(STEP, self._step)
        calls = [
            streak.note(None if math.isfinite(record[name]) else _Odd.COMPANION_NOT_FINITE, has_failed)
            for name, streak in self._companions.items()
            if name in record
        ]
        if (loss := record.get(self._loss)) is not None:
            calls.append(self._loss_streak.note(self._oddness(loss), has_failed))
            self._last_loss = loss
            self._loss_sum, self._loss_count = self._loss_sum + loss, self._loss_count + 1
        if self._is_regular() and self._is_calm():
            self._left_out += 1
            self._begin_interval()
        return self._is_regular() or any(map(self._afford, filter(None, calls)))

    def looked(self) -> None:
        self._left_out, self._calm_level = 0, None
        self._begin_interval()

    def _begin_interval(self) -> None:
        self._looked_at, self._step_looked_at = self._records, self._step
        self._loss_sum, self._loss_count = 0.0, 0

    def _is_calm(self) -> bool:
        if self._calm_level is None or not self._loss_count or self._left_out >= _LOOKS_LEFT_OUT:
            return False
        lowest, highest = (self._calm_level * factor for factor in _CALM_LEVELS)
        return lowest < self._loss_sum / self._loss_count < highest

    def follow(self, diagnosis: Diagnosis) -> None:
        """Learns from a look which series to keep an eye on, and the loss's level."""
        run = run_of(diagnosis)
        if run.loss is None:
            return
        self._loss = run.loss.name
        companions = (*run.with_role(Role.LOSS), *run.with_role(Role.GRAD_NORM))
        self._companions = {one.name: self._companions.get(one.name) or _Streak() for one in companions}
        if self._loss_streak.kind is not _Odd.FAR or self._loss_streak.length > _LONGEST_STREAK:
            recent = np.abs(run.loss.value[-_RECENT_READINGS:])
            if len(recent := recent[np.isfinite(recent)]):
                level = float(np.sort(recent)[len(recent) // 2])
                self._usual = _FAR_BELOW * level, _FAR_ABOVE * level
                # A reward can collapse, and a baseline pull ahead, while the loss stays where it is.
                is_told_by_loss = run.kind is TrainingKind.SUPERVISED and not run.baselines
                if is_told_by_loss and all(one.severity == "info" for one in diagnosis.findings):
                    self._calm_level = level

    def _oddness(self, loss: float) -> _Odd | None:
        if not math.isfinite(loss):
            return _Odd.NOT_FINITE
        if loss == self._last_loss:
            return _Odd.REPEATED
        return None if self._usual[0] <= abs(loss) <= self._usual[1] else _Odd.FAR

    def _is_regular(self) -> bool:
        new = self._records - self._looked_at
        return new >= _GROWTH * self._looked_at and max(new, self._step - self._step_looked_at) >= FEW_STEPS

    def _afford(self, kind: _Odd) -> bool:
        cost = self._records + _FIXED_COST
        if self._spent[kind] + cost > _ALLOWANCE * cost:
            return False
        self._spent[kind] += cost
        return True
