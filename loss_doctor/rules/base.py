"""What a rule is, what it is given and what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Event, EventKind
from loss_doctor.model.results import Comparison, RuleTraits, Severity
from loss_doctor.model.run import Moment, Role, Run, Series, TrainingKind, Trait
from loss_doctor.stats.curve import FEW, Curve, Rise
from loss_doctor.stats.robust import median

LEAST_READINGS = 10  # that show both a level and its noise
LEAST_STEPS = 200  # to call a flat run broken, since a warm-up can be that long
_RESUMED_EPOCH = 0.5
RATE_JUMP = 2.0  # no schedule's smooth change multiplies the rate by this in a few readings
_SAME_RATE = 1.05  # a peak may fall between two readings
_RESTART_REACH = 0.1  # of the run so far: the loss takes a while to follow the rate
_CLEAR_CHANGE = math.log(1.5)  # more than noise or a moment's learning does
_FRESH = 0.8  # of the very first loss


class Symptom(NamedTuple):
    severity: Severity
    message: str
    at: Moment | None = None
    series: str | None = None
    end: Moment | None = None  # where it recovered
    lasting: bool = False  # to the end of the log, so that later trouble follows from it
    events: tuple[Event, ...] = ()  # lines that prove it
    details: tuple[str, ...] = ()  # numbers that prove it
    size: float | None = None
    level: float | None = None  # that the loss is stuck at
    tags: frozenset[str] = frozenset()  # what the rule saw, for the causes to go by
    yields: bool = True  # False where it adds to what the rules of `yields_to` say

    @property
    def row(self) -> int:
        return self.at.row if self.at else 0


class Notice(NamedTuple):
    """What a reader should know about how far a rule could judge."""

    text: str


Result = Symptom | Comparison | Notice


class Skip(Exception):
    """The rule cannot run on this log, for the reason given."""


class Setting(NamedTuple):
    default: float
    meaning: str

    @property
    def least(self) -> float:
        """Counts and ratios are at least 1; shares may be 0."""
        return 1 if self.default > 1 else 0


Thresholds = Mapping[str, float]


class Rule(NamedTuple):
    name: str
    summary: str
    manual: str
    check: Callable[[History, Thresholds], Iterable[Result]]
    settings: Mapping[str, Setting] = {}
    yields_to: tuple[str, ...] = ()  # rules whose lasting finding says the same thing better, unless this one recovered
    on_rolled_back: bool = False  # also judges readings that a restart overtook
    spans_stages: bool = False  # judges the job as a whole, not each fold or stage by itself
    only_notes: bool = False  # all its findings are info
    traits: RuleTraits = RuleTraits()


class History:
    """A run without its overtaken readings, and what several rules need to know about it."""

    def __init__(self, whole: Run, run: Run | None = None) -> None:
        self.whole = whole
        self.run = whole.keeping(whole.surviving) if run is None else run
        self.live = whole.live

    @property
    def loss(self) -> Series:
        if self.run.loss is None:
            raise Skip("no training loss in the log")
        return self.run.loss

    @cached_property
    def finite(self) -> Series:
        return self.loss.finite()

    def curve(self, least_readings: float = LEAST_READINGS) -> Curve:
        if len(self.finite) < max(least_readings, 1):
            raise Skip(f"fewer than {max(least_readings, 1):.0f} finite readings")
        return self._curve

    @cached_property
    def _curve(self) -> Curve:
        return Curve(self.finite.value)

    def needs(self, role: Role, name: str) -> Series:
        if (series := self.run.first(role)) is None:
            raise Skip(f"no {name} in the log")
        return series

    @cached_property
    def is_reinforcement(self) -> bool:
        return self.run.kind is TrainingKind.REINFORCEMENT

    @cached_property
    def steps_taken(self) -> float:
        """Infinite where the log does not say. A count that is evaluated at each of its steps is one of epochs."""
        loss = self.finite
        if loss.unit != "step" or loss.step is None:
            return math.inf
        steps = float(loss.axis[-1] - loss.axis[0])
        held_out = (one for one in self.run.others if Trait.HELD_OUT in one.traits or one.role is Role.EVAL_LOSS)
        return math.inf if max(map(len, held_out), default=0) >= max(steps, LEAST_READINGS) else steps

    @cached_property
    def is_resumed(self) -> bool:
        loss = self.loss
        if any(event.row <= loss.row[0] for event in self.run.events_of(EventKind.RESUME)):
            return True
        if self.whole.loss is not None and loss.row[0] != self.whole.loss.row[0]:
            # An attempt that began again is fresh only if its loss began again too.
            return bool(abs(loss.value[0]) < _FRESH * abs(self.whole.loss.value[0]))
        if loss.epoch is not None and loss.epoch[0] > 1:
            return True
        if loss.step is None or len(loss) < 2:
            return False
        # A log that begins several logging intervals in was resumed, or is the tail of a longer one.
        interval = median(np.diff(loss.axis[:LEAST_READINGS])) or float(loss.axis[-1] - loss.axis[0]) / len(loss)
        return bool(loss.step[0] > max(FEW * interval, _RESUMED_EPOCH if loss.step[0] % 1 else 1))

    @cached_property
    def warm_up(self) -> int:
        """The readings at the start that say nothing of the level, because the loss climbs before it learns.

        Detectors do this, and so does a mean over a window that is not yet full. A blow-up differs: either the
        loss held a level first, or it does not learn afterwards.
        """
        curve, steps = self._curve, self.finite.axis
        if (rise := curve.rise) is None or rise.onset > 2:
            return 0
        opening = curve.fit.level[: curve.fit.bin_of(curve.quarter) + 1]
        if median(curve.height[: curve.quarter]) - curve.fit.level[-1] > _CLEAR_CHANGE:
            return int(curve.fit.edges[opening.argmax()])
        # Trainers divide a sum by their logging interval, though the first sum may hold only one step.
        interval = steps[2] - steps[1]
        one_step = interval >= FEW and abs(math.log(interval) - (curve.height[1] - curve.height[0])) < _CLEAR_CHANGE
        return int(one_step or self.is_resumed)

    @cached_property
    def settled(self) -> Curve:
        """The curve from the end of its warm-up."""
        return Curve(self.finite.value[self.warm_up :]) if self.warm_up else self._curve

    @cached_property
    def rise(self) -> Rise | None:
        """Where the loss left its best level for good, if it did."""
        rise = self.settled.rise
        return rise and rise._replace(onset=rise.onset + self.warm_up)

    def rate_around(self, row: int) -> tuple[Floats, Floats]:
        """The learning rate's values up to a row, and after it."""
        rate = self.run.first(Role.RATE)
        if rate is None:
            return np.zeros(0), np.zeros(0)
        split = rate.count_before(row + 1)
        return rate.value[:split], rate.value[split:]

    def is_warm_restart(self, row: int) -> bool:
        """Whether the schedule had decayed, and near this row went back up to a rate that it had used before."""
        earlier, later = self.rate_around(row)
        reach = max(LEAST_READINGS, int(_RESTART_REACH * len(earlier)))
        if len(earlier) <= reach:
            return False
        trough, now = earlier[-reach:].min(), max(earlier[-1], later[:FEW].max(initial=0))
        return bool(RATE_JUMP * trough < now <= _SAME_RATE * earlier[:-reach].max())
