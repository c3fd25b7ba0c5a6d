"""One description of any series: its start, best and end, its fall and late rise, and its noise.

A loss, an evaluation loss, an accuracy and a reward are all turned into a `height`, which is low where the model is
good. So "fall" always means getting better and "rise" getting worse, also for a series in which more is better.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.estimate import Certainty, Estimate, Interval, falls_in_order
from loss_doctor.stats.robust import (
    LARGEST,
    SAMPLE_SIZE,
    SHORT_WINDOW,
    SIGNIFICANT,
    best_split,
    median,
    sample,
    spread,
    trailing,
)
from loss_doctor.stats.segmentation import Segmentation

FAR_FROM_BEST = 0.25  # a run that may end so far above its best is not shown to be healthy
BEYOND_ANY_VALUE = 1e6  # times its start: a squared error, once values are a thousand times off
_TOO_SLIGHT = 0.002  # a smooth curve is sure to fall by even this share, though its plot is flat
# The best level is the one whose value, plus this many standard errors, is lowest: a lucky reading is not it.
_CAUTION = 5.0
# A rise is under way once it has come this share of the way. One that comes so far in a few readings is abrupt.
_UNDER_WAY = 0.25
_FOOT_OF_A_STEP = 0.1  # of its height
_LEAST_TO_CORRELATE = 30  # readings
_SHORT = 50  # readings
_MOST_NOISE = 1.0  # in height; not even the loss of single samples scatters much more
_VERY_SHORT = 12  # readings; from more, the noise can be estimated well enough


class Change(NamedTuple):
    """The step in height from one level to another. A height is a logarithm, so this is the log of their ratio."""

    estimate: Estimate
    tries: float = 1  # the number of pairs of levels of which this was picked

    @property
    def ratio(self) -> float:
        return math.exp(min(self.estimate.value, math.log(LARGEST)))

    def exceeds(self, ratio: float = 1.0) -> Certainty:
        return self.estimate.exceeds(math.log(ratio), self.tries)


class Fall(Change):
    @property
    def share(self) -> Interval:
        """Of the level that it fell from."""
        return Interval(*(-math.expm1(-max(step, -math.log(LARGEST))) for step in self.estimate.interval()))


class Rise(NamedTuple):
    """The series left its best level and did not return. Levels are in the series' own units."""

    onset: int
    length: int  # readings from the onset to the end
    best: float
    before: float  # the level just before the onset
    end: float
    abrupt: bool
    change: Change  # from best to end


class Curve:
    """Finite readings. Their `height` is the log of their distance from perfection, as noise shrinks with that.

    A positive loss is perfect at 0. `perfect` gives that level for a series that has another. For one that has none,
    such as a negative loss or a reward, it is put one range beyond the best reading.
    """

    def __init__(self, values: Floats, higher_is_better: bool = False, perfect: float | None = None) -> None:
        self.values = values.clip(-LARGEST, LARGEST)
        self.quarter_length = max(1, len(values) // 4)
        self._sign = -1 if higher_is_better else 1
        costs = -self.values if higher_is_better else self.values
        lowest = float(costs.min())
        is_positive = not higher_is_better and (lowest > 0 or (lowest == 0 and median(sample(costs)) > 0))
        self.has_scale = is_positive or perfect is not None  # whether a share of its level means anything
        if self.has_scale:
            self._origin = self._sign * (perfect or 0.0)
        else:
            # A loss may explode later on, so its range is that of its opening.
            opening = costs if higher_is_better else costs[: max(self.quarter_length, 2)]
            self._origin = lowest - max(float(opening.max()) - lowest, abs(lowest) * 1e-9) or -1.0
        distance = costs - self._origin
        if not distance.all():
            distance = np.maximum(distance, max(distance[distance > 0].min(initial=1) / 2, np.finfo(float).tiny))
        self.height: Floats = np.log(distance)

    def __len__(self) -> int:
        return len(self.values)

    def value_of(self, height: float) -> float:
        """In the series' own units. A fitted line can overshoot, so this is kept within the readings."""
        lowest, highest = self._range
        return min(max(self._sign * (float(np.exp(height)) + self._origin), lowest), highest)

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def ratio(self, value: float, reference: float) -> float:
        """How many times as far from perfection one value is as another."""
        return (self._sign * value - self._origin) / max(self._sign * reference - self._origin, 1 / LARGEST)

    def interval(self, level: Estimate) -> Interval:
        value, *bounds = (self._sign * (float(np.exp(height)) + self._origin) for height in level.interval())
        return Interval(value, min(bounds), max(bounds))

    @cached_property
    def resolution(self) -> float:
        """The smallest step that it takes, if it takes few: that of its last printed digit, or of one right answer."""
        steps = np.abs(np.diff(self.values[-SAMPLE_SIZE:]))
        moves = steps[steps > 0]
        return float(moves.min()) if SHORT_WINDOW <= len(moves) < len(steps) else 0.0

    @cached_property
    def fit(self) -> Segmentation:
        return Segmentation(self.height, self.resolution)

    @cached_property
    def floor(self) -> Floats:
        """The fit of each bin with every hump cut off: it only falls, and from its lowest point only rises."""
        level = self.fit.level
        return np.maximum(np.minimum.accumulate(level), np.minimum.accumulate(level[::-1])[::-1])

    @cached_property
    def noise(self) -> float:
        """The scatter of single readings, as a share of their level."""
        return median(self.fit.noise)

    @cached_property
    def is_smoothed(self) -> bool:
        """Whether neighbouring readings share their noise, as those of a moving average do."""
        late = self.height[self.quarter_length :][-SAMPLE_SIZE:]  # the bend of the opening descent would look the same
        return len(late) >= _LEAST_TO_CORRELATE and spread(late[SHORT_WINDOW:] - late[:-SHORT_WINDOW]) > math.sqrt(
            2
        ) * spread(np.diff(late))

    @cached_property
    def final_repeats(self) -> int:
        """How many readings at the end are exactly equal."""
        return trailing(self.values == self.values[-1])

    @cached_property
    def best_bin(self) -> int:
        return int((self.fit.level + _CAUTION * self.fit.error).argmin())

    @property
    def start(self) -> float:
        return self.value_of(self.fit.level[0])

    @property
    def best(self) -> float:
        return self.value_of(self.fit.level[self.best_bin])

    @property
    def end(self) -> float:
        return self.value_of(self.fit.level[-1])

    @cached_property
    def early_median(self) -> float:
        """The median of the first quarter."""
        return median(sample(self.values[: self.quarter_length]))

    @cached_property
    def late_median(self) -> float:
        """The median of the last quarter, which is steadier than `end`."""
        return median(sample(self.values[-self.quarter_length :]))

    def level_at(self, reading: int) -> float:
        return self.value_of(self.fit.level[self.fit.bin_of(min(reading, len(self) - 1))])

    @cached_property
    def quarters(self) -> list[Estimate]:
        """Those of a very short series overlap, so that the last is always its end."""
        starts = np.linspace(0, len(self) - self.quarter_length, 4).round().astype(int).tolist()
        return [self.fit.mean(start, start + self.quarter_length) for start in starts]

    @cached_property
    def fall(self) -> Fall:
        """From the opening to the best later quarter."""
        return self.fall_from(0)

    @cached_property
    def net_fall(self) -> Fall:
        """From the opening to the last quarter."""
        return self.fall_from(0, to_the_end=True)

    def fall_from(self, reading: int, to_the_end: bool = False) -> Fall:
        """A run may learn in its first readings or over its whole length, so openings of each size are tried."""
        reading = min(reading, len(self) - 1)
        later = self.quarters[3 if to_the_end or len(self) < 4 else min(1 + 4 * reading // len(self), 3) :]
        bottom = min(later, key=lambda level: level.value)
        sizes = [*(4**power for power in range(int(math.log(self.quarter_length, 4)) + 1)), self.quarter_length]
        falls = [self.fit.mean(reading, min(reading + size, len(self))).minus(bottom) for size in sorted(set(sizes))]
        return Fall(max(falls, key=lambda fall: fall.value - SIGNIFICANT * fall.error), len(falls))

    @cached_property
    def late_fall(self) -> Fall:
        """From the third quarter to the last: whether it was still improving."""
        return Fall(self.quarters[2].minus(self.quarters[3]))

    @property
    def is_still_falling(self) -> bool:
        is_sure = self.late_fall.exceeds() >= Certainty.LIKELY or self.falls_in_order >= Certainty.LIKELY
        return is_sure and not 0 <= self.late_fall.share.value < _TOO_SLIGHT

    @cached_property
    def falls_in_order(self) -> Certainty:
        return falls_in_order(self.height) if len(self) <= _VERY_SHORT else Certainty.UNSUPPORTED

    @cached_property
    def rise(self) -> Rise | None:
        """From the best level to the end, if that is at least possible beside the noise."""
        rises = filter(None, (self._fitted_rise(), self._break_away(), self._turn()))
        return max(rises, key=lambda rise: rise.change.exceeds(), default=None)

    def _turn(self) -> Rise | None:
        """A few readings are fitted by one line even if they turn. So the last two are set against the best two."""
        best = int(self.height.argmin())
        if not SHORT_WINDOW <= len(self) <= _VERY_SHORT or not 0 < best < len(self) - 2:
            return None
        low = (self.height[best] + min(self.height[best - 1], self.height[best + 1])) / 2
        end = float(self.height[-2:].mean())
        change = Change(Estimate(end - low, self.noise, self.fit.degrees))
        levels = self.value_of(low), self.value_of(low), self.value_of(end)
        rise = Rise(best + 1, len(self) - best - 1, *levels, False, change)
        return rise if change.exceeds() > Certainty.UNSUPPORTED else None

    def _break_away(self) -> Rise | None:
        """In a short series a blow-up is most of what passes for noise. So go by order: all after it top all before.

        What comes before may be one reading: a fine-tune's first is its baseline.
        """
        if not SHORT_WINDOW <= len(self) <= _SHORT:
            return None
        highest, lowest = np.maximum.accumulate(self.height), np.minimum.accumulate(self.height[::-1])[::-1]
        gaps = lowest[1:-2] - highest[:-3]
        if gaps.max() <= 0:
            return None
        onset = int(gaps.argmax()) + 1
        settled = self.height[min(max(onset, len(self) // 2), len(self) - 3) :]
        scatter, degrees = float(settled.std(ddof=1)), len(settled) - 1.0
        if scatter > _MOST_NOISE:
            scatter, degrees = _MOST_NOISE, math.inf
        error = max(scatter, 1 / LARGEST) * math.sqrt(1 + 1 / len(settled))
        change = Change(Estimate(median(settled) - self.height[onset - 1], error, degrees))
        before, end = float(self.values[onset - 1]), self.value_of(median(settled))
        is_abrupt = gaps.max() > _UNDER_WAY * change.estimate.value
        rise = Rise(onset, len(self) - onset, before, before, end, is_abrupt, change)
        return rise if change.exceeds() >= Certainty.LIKELY else None

    def _fitted_rise(self) -> Rise | None:
        fit, floor = self.fit, self.floor
        change = Change(fit.fitted(-1).minus(fit.fitted(self.best_bin)), tries=len(fit.cuts) - 1)
        if change.estimate.value <= 0 or change.exceeds() is Certainty.UNSUPPORTED:
            return None
        steps, size = np.diff(floor), change.estimate.value
        # One step that makes most of the rise dates it, whatever drift came first.
        if steps.max() > size / 2:
            last_low = steps.argmax()
        else:
            last_low = np.flatnonzero(floor <= fit.level[self.best_bin] + _UNDER_WAY * size)[-1]
        onset, before, abrupt = self._departure(int(last_low) + 1, size)
        return Rise(onset, len(self) - onset, self.best, self.value_of(before), self.end, abrupt, change)

    def lost_share(self, rise: Rise, since: int = 0) -> float:
        """The share of its progress since this reading that a rise undid. It is above 1 if more was lost than won."""
        progress = self._sign * (self.level_at(since) - rise.best)
        return self._sign * (rise.end - rise.best) / progress if progress > 0 else math.inf

    def _departure(self, under_way: int, rise: float) -> tuple[int, float, bool]:
        """The onset of the piece that holds this bin, the height before it, and whether it came at once."""
        fit = self.fit
        first = max(cut for cut in (1, *fit.cuts) if cut <= under_way)
        low, high = max(first - SHORT_WINDOW, 0), min(under_way + SHORT_WINDOW, len(fit.level))
        lowest = np.minimum.accumulate(fit.level[np.minimum(np.arange(low, high), first - 1)])
        start, noise, before = int(fit.edges[low]), float(fit.noise[low]), float(lowest[-1])
        excess = self.height[start : fit.edges[high]] - np.repeat(lowest, fit.sizes[low:high])
        lift = median(fit.level[under_way:high]) - before
        onset = _crossing(excess, lift / 2)
        jump = median(excess[onset : onset + SHORT_WINDOW]) - median(excess[max(0, onset - SHORT_WINDOW) : onset])
        abrupt = jump > max(_UNDER_WAY * rise, min(lift, rise) / 2)
        # A step may take a few readings to complete, and a ramp is under way long before one reading could show it.
        bar = max(SIGNIFICANT * noise, _FOOT_OF_A_STEP * lift) if abrupt else noise + SIGNIFICANT * fit.error[first - 1]
        onset = _crossing(excess, min(bar, lift / 2))
        return start + onset, before, abrupt


def _crossing(excess: Floats, bar: float) -> int:
    """The reading from which most lie above the bar."""
    return max(1, best_split(np.sign(excess - bar)))
