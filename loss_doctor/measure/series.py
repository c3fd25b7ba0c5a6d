"""A series of a run as a curve, which knows the steps and the rows of its readings."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import about, number
from loss_doctor.measure.curve import Curve, Rise
from loss_doctor.model.arrays import Floats
from loss_doctor.model.series import Moment, Role, Series, Trait
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, sample

METRICS = (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE)
# A metric is measured from a little beyond perfection, so that one more wrong answer near 100% is no large rise.
_BEYOND_PERFECT = 0.1
# Progress is counted from this share of the run on: the first reading of an untrained model can be anything.
_OPENING = 0.02
_FAR = math.log(1.5)  # in height; a last reading so far from its neighbours is quoted by itself
_LAG = 0.2  # of the last reading; a level that is further from it misleads
_FEW_ENOUGH_TO_QUOTE = 40  # readings; of more, a level is the median of one part in this many
_STILL_AT_A_LEVEL = 0.1  # of a change in height; a reading that has come no further still shows the level before it
_LUCKY = 0.75  # of that change, the other way; to quote such a reading would overstate it
_NEARBY = 1000  # readings that are searched first, which only saves time
_LARGEST_ERROR_RATE = 5.0  # that is no percentage: a word error rate passes 1 when the model inserts words


class Sign(NamedTuple):
    """A trace that an everyday mistake leaves in a log. Rules raise it, and causes quote it."""

    at: Moment
    series: str
    text: str  # what the log shows, with its numbers, as a sentence without its full stop


class QuotedLevel(NamedTuple):
    """A value that a reader can check against the log: one reading, or "about" the median of a few neighbours."""

    value: float
    is_logged: bool

    def __str__(self) -> str:
        return number(self.value) if self.is_logged else about(self.value)


class SeriesCurve(Curve):
    """The curve of a named series."""

    def __init__(self, series: Series) -> None:
        """The series has at least one reading, and all are finite."""
        self.series, self.name = series, series.name
        # Where it is a metric: the value that stands for 100%.
        largest_share = _LARGEST_ERROR_RATE if series.role is Role.ERROR_RATE else 1.0
        self.full_scale = 100 if series.value_unit == "%" or series.value.max() > largest_share else 1
        perfect = {
            Role.ACCURACY: self.full_scale * (1 + _BEYOND_PERFECT),
            Role.SCORE: self.full_scale * (1 + _BEYOND_PERFECT),
            Role.ERROR_RATE: -self.full_scale * _BEYOND_PERFECT,
        }.get(series.role)
        self.higher_is_better = series.higher_is_better
        super().__init__(series.value, self.higher_is_better, perfect)

    @property
    def is_held_out(self) -> bool:
        return self.series.is_held_out

    @property
    def label(self) -> str:
        """What to call the curve at the start of a sentence. One term of a loss is not the loss."""
        is_the_whole_loss = self.series.role is Role.LOSS and Trait.TOTAL in self.series.traits
        return "Loss" if is_the_whole_loss and not self.is_held_out else self.name

    def moment(self, index: int) -> Moment:
        return self.series.moment(index)

    def index_at(self, row: int) -> int:
        """The index of the first reading on or after a row of the log, or else of the last reading."""
        return min(self.series.count_before(row), len(self) - 1)

    def index_beside(self, at: Moment) -> int:
        """The index of the reading just above or below a moment: the one at its step, or else the nearer."""

        def distance(index: int) -> tuple[bool, int]:
            own = self.moment(index)
            return (own.epoch, own.step) != (at.epoch, at.step), abs(own.row - at.row)

        below = self.index_at(at.row)
        return min(max(0, below - 1), below, key=distance)

    @property
    def _quoted_width(self) -> int:
        """How many readings a quoted level is the median of. Where readings are few, each counts by itself."""
        return 1 if len(self) < _FEW_ENOUGH_TO_QUOTE else max(SHORT_WINDOW, len(self) // _FEW_ENOUGH_TO_QUOTE)

    def quoted(self, index: int) -> QuotedLevel:
        """One reading."""
        return self._level_of(self.values[[index]])

    def _level_of(self, values: Floats) -> QuotedLevel:
        is_logged = len(values) == 1 and Trait.WORKED_OUT not in self.series.traits
        return QuotedLevel(median(sample(values)), is_logged)

    def quoted_before(self, index: int) -> QuotedLevel:
        """The level just before a reading."""
        width = max(min(self._quoted_width, index // 2), 1)
        return self._level_of(self.values[max(0, index - width) : max(index, 1)])

    def quoted_until(self, row: int) -> QuotedLevel:
        """The level of the last readings up to a row of the log."""
        return self.quoted_before(self.series.count_before(row + 1))

    def row_beside(self, other: Series, index: int) -> int:
        """The row by which this curve had reached a reading of another series. Its own for that step may follow it."""
        row = int(other.row[index])
        following = self.index_at(row)
        is_alike = (
            other.step is not None and self.series.step is not None and other.axis[index] == self.series.axis[following]
        )
        is_behind = following == 0 or self.series.axis[following - 1] != self.series.axis[following]
        return max(row, int(self.series.row[following])) if is_alike and is_behind else row

    def quoted_around(self, row: int) -> QuotedLevel:
        """The level at a row of the log. Readings on both sides count, since those before it lag a falling curve."""
        last = max(0, self.series.count_before(row + 1) - 1)
        reach = min(self._quoted_width // 2, last, len(self) - 1 - last)
        return self._level_of(self.values[last - reach : last + reach + 1])

    def quoted_since(self, index: int) -> QuotedLevel:
        """The level at the end, taken from no reading before this one."""
        values = self.values[max(min(index, len(self) - 1), len(self) - self._quoted_width) :]
        heights, whole = self.height[-len(values) :], self._level_of(values)
        middle = median(heights)
        departure = abs(heights[-1] - middle)
        # A median would belie last readings that lie far from it.
        if departure > max(_FAR, SIGNIFICANT * self.noise):
            return self.quoted(-1)
        # A few hard batches in a row are no new level, unless the last is among them.
        lately = median(heights[-SHORT_WINDOW:])
        is_last_alike = abs(heights[-1] - lately) < departure
        has_held = abs(median(heights[-2 * SHORT_WINDOW :]) - lately) < abs(lately - middle) / 2
        if abs(lately - middle) > max(_FAR, 2 * self.noise) and (is_last_alike or has_held):
            return self._level_of(values[-SHORT_WINDOW:])
        # It lags a curve that is still on the move.
        lags = (np.abs(values[-2:] - whole.value) > _LAG * abs(values[-1])).all()
        is_a_record = len(values) == SHORT_WINDOW and heights[-1] == self.height.min() and departure > self.noise
        return self.quoted(-1) if is_a_record or (lags and departure > SIGNIFICANT * self.noise) else whole

    def quoted_rise(self, rise: Rise) -> tuple[QuotedLevel, QuotedLevel]:
        """The levels before a rise and at the end. Where noise hides the rise, wider medians or the fit stand in."""
        before, end = self.quoted_before(rise.onset), self.quoted_since(rise.onset)
        if self.ratio(end.value, before.value) > math.sqrt(rise.change.ratio):
            return before, end
        width = max(1, (len(self) - rise.onset) // 2)
        before = self._level_of(self.values[max(0, rise.onset - max(width, SHORT_WINDOW)) : rise.onset])
        end = self._level_of(self.values[-width:])
        if self.ratio(end.value, before.value) > 1:
            return before, end
        return QuotedLevel(rise.best, is_logged=False), QuotedLevel(rise.end, is_logged=False)

    def last_at(self, level: float, end: float, onset: int) -> int:
        """The last reading before an onset that still shows the level from which the curve went to `end`."""
        start = self.height_of(level)
        change, stop = self.height_of(end) - start or math.inf, max(onset, 1)
        for first in (max(0, stop - _NEARBY), 0):  # a long curve may have thousands of spikes, each with its level near
            come = (self.height[first:stop] - start) / change
            if len(still_there := np.flatnonzero((come > -_LUCKY) & (come < _STILL_AT_A_LEVEL))):
                return first + int(still_there[-1])
        return int(np.abs(come).argmin())

    def describe_leaving(self, level: float, end: float, onset: int) -> str:
        """Words such as "from 0.8 at step 9". A log seldom shows just where a change began, but it shows that."""
        index = self.last_at(level, end, onset)
        if 2 * (self.height_of(end) - self.height[index]) < self.height_of(end) - self.height_of(level):
            index = self.last_at(level, end, len(self) - 1)  # the onset came before the curve had got to that level
        return f"from {self.quoted(index)} at {self.moment(index)}"

    def describe_quarters(self) -> str:
        return (
            f"{about(self.early_median)} in the first quarter of {self.series.count_of()}, "
            f"and {about(self.late_median)} in the last"
        )

    def level_until(self, row: int) -> float:
        """The fitted level that the curve had reached by a row of the log."""
        return self.level_at(max(0, self.series.count_before(row + 1) - 1))

    @cached_property
    def opening_index(self) -> int:
        """The index of the reading at which the run had got going."""
        return int(_OPENING * len(self))

    @cached_property
    def best_index(self) -> int:
        """The index of the best reading before any late rise, which is where a checkpoint would be kept."""
        return int(np.argmin(self.height[: self.rise.onset + 1 if self.rise else None]))

    def share_correct(self, value: float) -> float:
        """A metric's value as the share that is right."""
        share = min(value / self.full_scale, 1)
        return share if self.higher_is_better else 1 - share


def curve_of(series: Series | None, least_readings: int = 1) -> SeriesCurve | None:
    """Returns the curve of a series' finite readings, or None if it has too few."""
    if series is None:
        return None
    finite = series.finite()
    if finite.opens_with_a_placeholder:  # which is no level that the rest could have risen from
        finite = finite.select(np.arange(1, len(finite)))
    return SeriesCurve(finite) if len(finite) >= least_readings else None
