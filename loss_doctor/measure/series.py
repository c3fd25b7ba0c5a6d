"""A series of a run as a curve, which knows the steps and the rows of its readings."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import about, number
from loss_doctor.measure.curve import Curve, Rise
from loss_doctor.model.run import Moment, Role, Series, Trait
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, sample

METRICS = (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE)
# A metric is measured from a little beyond perfection, so that one more wrong answer near 100% is no large rise.
_BEYOND_PERFECT = 0.1
# Progress is counted from this share of the run on: the first reading of an untrained model can be anything.
_OPENING = 0.02
_FAR = math.log(1.5)
_FEW_ENOUGH_TO_QUOTE = 40  # readings; of more, a level is the median of one part in this many


class Sign(NamedTuple):
    """A trace that an everyday mistake leaves in a log. Rules raise it, and causes quote it."""

    at: Moment
    series: str
    text: str  # what the log shows, with its numbers, as a sentence without its full stop


class Level(NamedTuple):
    """What a reader can check against the log: one reading, or the median of a few neighbours. It prints as such."""

    value: float
    is_logged: bool

    def __str__(self) -> str:
        return number(self.value) if self.is_logged else about(self.value)


class SeriesCurve(Curve):
    def __init__(self, series: Series) -> None:
        """The series has at least one reading, and all are finite."""
        self.series, self.name = series, series.name
        # Where it is a metric: the value that stands for 100%.
        self.full_scale = 100 if series.value_unit == "%" or series.value.max() > _largest_share(series) else 1
        perfect = {
            Role.ACCURACY: self.full_scale * (1 + _BEYOND_PERFECT),
            Role.SCORE: self.full_scale * (1 + _BEYOND_PERFECT),
            Role.ERROR_RATE: -self.full_scale * _BEYOND_PERFECT,
        }.get(series.role)
        self.higher_is_better = series.higher_is_better
        super().__init__(series.value, self.higher_is_better, perfect)

    @property
    def is_held_out(self) -> bool:
        return self.series.role is Role.EVAL_LOSS or Trait.HELD_OUT in self.series.traits

    @property
    def label(self) -> str:
        """Its name at the start of a sentence."""
        return "Loss" if self.series.role is Role.LOSS and not self.is_held_out else self.name

    def moment(self, reading: int) -> Moment:
        return self.series.moment(reading)

    def index_at(self, row: int) -> int:
        """The first reading on or after a row of the log, or else the last."""
        return min(self.series.count_before(row), len(self) - 1)

    def quoted_before(self, reading: int) -> Level:
        """The level just before a reading. Where readings are few, each counts by itself."""
        width = (
            1
            if len(self) < _FEW_ENOUGH_TO_QUOTE
            else min(max(SHORT_WINDOW, len(self) // _FEW_ENOUGH_TO_QUOTE), reading // 2)
        )
        values = self.values[max(0, reading - max(width, 1)) : max(reading, 1)]
        return Level(median(sample(values)), len(values) == 1)

    def quoted_until(self, row: int) -> Level:
        return self.quoted_before(self.series.count_before(row + 1))

    def quoted_since(self, reading: int) -> Level:
        """The level at the end, of no readings before this one."""
        width = 1 if len(self) < _FEW_ENOUGH_TO_QUOTE else max(SHORT_WINDOW, len(self) // _FEW_ENOUGH_TO_QUOTE)
        values = self.values[max(min(reading, len(self) - 1), len(self) - width) :]
        level, last = median(sample(values)), float(values[-1])
        # A median would belie a last reading that lies far from it.
        is_far = abs(self.height[-1] - median(self.height[-len(values) :])) > max(_FAR, SIGNIFICANT * self.noise)
        return Level(last, True) if is_far else Level(level, len(values) == 1)

    def quoted_rise(self, rise: Rise) -> tuple[Level, Level]:
        """From before its onset to the end. Where noise turns those round, the fitted levels stand in."""
        before, end = self.quoted_before(rise.onset), self.quoted_since(rise.onset)
        if self.ratio(end.value, before.value) > math.sqrt(rise.change.ratio):
            return before, end
        return Level(rise.best, False), Level(rise.end, False)

    def describe_quarters(self) -> str:
        return (
            f"{about(self.early_median)} in the first quarter of its {len(self):,} readings, "
            f"and {about(self.late_median)} in the last"
        )

    def level_until(self, row: int) -> float:
        """The level that it had reached by a row of the log."""
        return self.level_at(max(0, self.series.count_before(row + 1) - 1))

    @cached_property
    def opening_index(self) -> int:
        """The reading at which the run had got going."""
        return int(_OPENING * len(self))

    @cached_property
    def best_index(self) -> int:
        """The best single reading before any late rise, which is where a checkpoint would be kept."""
        return int(np.argmin(self.height[: self.rise.onset + 1 if self.rise else None]))

    def share_correct(self, value: float) -> float:
        """A metric's value as the share that is right."""
        share = min(value / self.full_scale, 1)
        return share if self.higher_is_better else 1 - share


def _largest_share(metric: Series) -> float:
    """A word error rate passes 1 when the model inserts words."""
    return 5.0 if metric.role is Role.ERROR_RATE else 1.0


def curve_of(series: Series | None, least: int = 1) -> SeriesCurve | None:
    """Its finite readings, if it has so many."""
    return SeriesCurve(finite) if series is not None and len(finite := series.finite()) >= least else None
