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

ROUNDING = 1.5  # units of the last digit: 0.00024 and 0.00026 print as 0.0002 and 0.0003
FAR_FROM_BEST = 0.25  # a run that may end so far above its best is not shown to be healthy
BEYOND_ANY_VALUE = 1e6  # times its start: a squared error, once values are a thousand times off
_READ_ONE_BY_ONE = 100  # readings
_TOO_SLIGHT = 0.002  # a smooth curve is sure to fall by even this share, though its plot is flat
# The best level is the one whose value, plus this many standard errors, is lowest: a lucky reading is not it.
_CAUTION = 5.0
# A rise is under way once it has come this share of the way. One that comes so far in a few readings is abrupt.
_UNDER_WAY = 0.25
_FOOT_OF_A_STEP = 0.1  # of its height, at which a step counts as begun
_LEAST_TO_CORRELATE = 30  # readings; fewer cannot show that neighbours share their noise
_SMOOTHING_LAG = 5  # readings; a moving average moves further over these than over one, and raw noise does not
_LEAST_MOVES = 5  # changes of value, before the smallest is taken for the resolution
_LEAST_TO_TURN = 5  # readings, to hold a level on either side of a turn
_ONSET_MARGIN = 5  # bins on either side of a cut in the fit, among which the true onset is sought
_SHORT = 50  # readings; in no more than these, a blow-up can pass for noise
_MOST_NOISE = 1.0  # in height; not even the loss of single samples scatters much more
_VERY_SHORT = 12  # readings; from more, the noise can be estimated well enough
_LEAST_RANGE = 1e-9  # of the level; keeps a constant series at some distance from perfection


class Change(NamedTuple):
    """The step in height from one level to another. A height is a logarithm, so this is the log of their ratio."""

    estimate: Estimate
    tries: float = 1  # the number of pairs of levels of which this was picked

    @property
    def ratio(self) -> float:
        return math.exp(min(self.estimate.value, math.log(LARGEST)))

    def exceeds(self, ratio: float = 1.0) -> Certainty:
        """How sure it is that the change is greater than this ratio."""
        return self.estimate.exceeds(math.log(ratio), self.tries)


class Fall(Change):
    """A change for the better."""

    @property
    def share(self) -> Interval:
        """The fall as a share of the level that it began at, with its confidence interval."""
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
        self._logged = values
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
            span = max(float(opening.max()) - lowest, abs(lowest) * _LEAST_RANGE)
            self._origin = (lowest - span) or -1.0
        distance = costs - self._origin
        if not distance.all():  # a perfect reading has no logarithm
            smallest = distance[distance > 0].min(initial=1)
            distance = np.maximum(distance, max(smallest / 2, np.finfo(float).tiny))
        self.height: Floats = np.log(distance)

    def __len__(self) -> int:
        return len(self.values)

    def value_of(self, height: float) -> float:
        """Converts a height to the series' own units, within the readings' range: a fitted line can overshoot."""
        lowest, highest = self._range
        return min(max(self._sign * (float(np.exp(height)) + self._origin), lowest), highest)

    def height_of(self, value: float) -> float:
        """The inverse of `value_of`. A perfect value gets the height of the best reading."""
        distance = self._sign * value - self._origin
        return math.log(distance) if distance > 0 else float(self.height.min())

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def ratio(self, value: float, reference: float) -> float:
        """How many times as far from perfection one value is as another."""
        return (self._sign * value - self._origin) / max(self._sign * reference - self._origin, 1 / LARGEST)

    def interval(self, level: Estimate) -> Interval:
        """Converts an estimated height to a confidence interval in the series' own units."""
        value, *bounds = (self._sign * (float(np.exp(height)) + self._origin) for height in level.interval())
        return Interval(value, min(bounds), max(bounds))

    @cached_property
    def resolution(self) -> float:
        """The smallest change between readings, such as one printed digit or one right answer. 0 if none repeat."""
        steps = np.abs(np.diff(self.values[-SAMPLE_SIZE:]))
        moves = steps[steps > 0]
        return float(moves.min()) if _LEAST_MOVES <= len(moves) < len(steps) else 0.0

    @cached_property
    def fit(self) -> Segmentation:
        """Straight pieces fitted to the heights, which it groups into bins of neighbouring readings."""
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
        if len(late) < _LEAST_TO_CORRELATE:
            return False
        return spread(late[_SMOOTHING_LAG:] - late[:-_SMOOTHING_LAG]) > math.sqrt(2) * spread(np.diff(late))

    @cached_property
    def final_repeats(self) -> int:
        """How many readings at the end are exactly equal."""
        return trailing(self._logged == self._logged[-1])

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

    def lead_up(self, index: int, most: int) -> Floats:
        """The readings just before one. None is from the first half of the way there, when the curve was far higher."""
        return self.values[max(index // 2, index - most) : index]

    def level_at(self, index: int) -> float:
        """The fitted level at a reading, in the series' own units."""
        return self.value_of(self.fit.level[self.fit.bin_of(min(index, len(self) - 1))])

    @cached_property
    def quarters(self) -> list[Estimate]:
        """The mean height of each quarter. In a very short series they overlap, so that the last is always its end."""
        starts = np.linspace(0, len(self) - self.quarter_length, 4).round().astype(int).tolist()
        return [self.fit.mean(start, start + self.quarter_length) for start in starts]

    @cached_property
    def fall(self) -> Fall:
        """The fall from the opening to the best later quarter."""
        return self.fall_from(0)

    @cached_property
    def net_fall(self) -> Fall:
        """The fall from the opening to the last quarter."""
        return self.fall_from(0, to_the_end=True)

    def fall_from(self, index: int, to_the_end: bool = False) -> Fall:
        """The fall from a reading to the best later quarter, or to the last.

        A run may learn in its first readings or over its whole length, so starting windows of each size are tried.
        """
        index = min(index, len(self) - 1)
        next_quarter = 3 if to_the_end or len(self) < 4 else min(1 + 4 * index // len(self), 3)
        bottom = min(self.quarters[next_quarter:], key=lambda level: level.value)
        powers_of_four = (4**power for power in range(int(math.log(self.quarter_length, 4)) + 1))
        sizes = sorted({*powers_of_four, self.quarter_length})
        falls = [self.fit.mean(index, min(index + size, len(self))).minus(bottom) for size in sizes]
        return Fall(max(falls, key=lambda fall: fall.value - SIGNIFICANT * fall.error), len(falls))

    @cached_property
    def late_fall(self) -> Fall:
        """The fall from the third quarter to the last, which shows whether the run was still improving."""
        return Fall(self.quarters[2].minus(self.quarters[3]))

    @property
    def is_still_falling(self) -> bool:
        is_sure = self.late_fall.exceeds() >= Certainty.LIKELY or self.falls_in_order >= Certainty.LIKELY
        return is_sure and not 0 <= self.late_fall.share.value < _TOO_SLIGHT

    @cached_property
    def falls_in_order(self) -> Certainty:
        """How surely the order of the readings shows a fall. Only a very short series is tested so."""
        return falls_in_order(self.height) if len(self) <= _VERY_SHORT else Certainty.UNSUPPORTED

    @cached_property
    def rise(self) -> Rise | None:
        """The rise from the best level to the end, or None if noise explains it. Of three estimates, the surest."""
        rises = filter(None, (self._fitted_rise(), self._rise_by_order(), self._rise_after_turn()))
        return max(rises, key=lambda rise: rise.change.exceeds(), default=None)

    def _rise_after_turn(self) -> Rise | None:
        """Compares the last two readings with the best two, since a few are fitted by one line even if they turn."""
        best = int(self.height.argmin())
        if not _LEAST_TO_TURN <= len(self) <= _VERY_SHORT or not 0 < best < len(self) - 2:
            return None
        low = (self.height[best] + min(self.height[best - 1], self.height[best + 1])) / 2
        end = float(self.height[-2:].mean())
        change = Change(Estimate(end - low, self.noise, self.fit.degrees))
        level = self.value_of(low)
        rise = Rise(best + 1, len(self) - best - 1, level, level, self.value_of(end), abrupt=False, change=change)
        return rise if change.exceeds() > Certainty.UNSUPPORTED else None

    def _rise_by_order(self) -> Rise | None:
        """Finds an onset after which every reading is higher than all before it.

        In a short series a blow-up is most of what passes for noise, so only the order shows it. What comes before may
        be one reading: a fine-tune's first is its baseline.
        """
        if not _LEAST_TO_TURN <= len(self) <= _SHORT:
            return None
        highest_so_far = np.maximum.accumulate(self.height)
        lowest_from_here = np.minimum.accumulate(self.height[::-1])[::-1]
        gaps = lowest_from_here[1:-2] - highest_so_far[:-3]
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
        """Compares the end of the fit with its best level."""
        fit = self.fit
        floor = self.floor
        change = Change(fit.fitted(-1).minus(fit.fitted(self.best_bin)), tries=len(fit.cuts) - 1)
        if change.estimate.value <= 0 or change.exceeds() is Certainty.UNSUPPORTED:
            return None
        steps = np.diff(floor)
        size = change.estimate.value
        # One step that makes most of the rise dates it, whatever drift came first.
        if steps.max() > size / 2:
            last_low = steps.argmax()
        else:
            last_low = np.flatnonzero(floor <= fit.level[self.best_bin] + _UNDER_WAY * size)[-1]
        onset, before, abrupt = self._locate_onset(int(last_low) + 1, size)
        onset = self._after_false_starts(onset, before)
        return Rise(onset, len(self) - onset, self.best, self.value_of(before), self.end, abrupt, change)

    def _after_false_starts(self, onset: int, height_before: float) -> int:
        """Moves an onset past a blip after which two readings in a row are back below the level before it.

        Only in a series so short that a reader goes by single readings.
        """
        if len(self) > _READ_ONE_BY_ONE:
            return onset
        is_back = self.height[onset : (onset + len(self)) // 2] < height_before
        returns = np.flatnonzero(is_back[:-1] & is_back[1:])
        return onset + int(returns[-1]) + 2 if len(returns) else onset

    def lost_share(self, rise: Rise, since: int = 0) -> float:
        """The share of its progress since this reading that a rise undid. It is above 1 if more was lost than won."""
        progress = self._sign * (self.level_at(since) - rise.best)
        return self._sign * (rise.end - rise.best) / progress if progress > 0 else math.inf

    def _locate_onset(self, risen_bin: int, size: float) -> tuple[int, float, bool]:
        """Dates a rise of this size that is under way in this bin.

        Returns the index of its first reading, the height before it, and whether it came at once.
        """
        fit = self.fit
        piece_start = max(cut for cut in (1, *fit.cuts) if cut <= risen_bin)
        low, high = max(piece_start - _ONSET_MARGIN, 0), min(risen_bin + _ONSET_MARGIN, len(fit.level))
        # The baseline follows the fit down until the rising piece begins, and then stays level.
        baseline = np.minimum.accumulate(fit.level[np.minimum(np.arange(low, high), piece_start - 1)])
        before = float(baseline[-1])
        start = int(fit.edges[low])
        excess = self.height[start : fit.edges[high]] - np.repeat(baseline, fit.sizes[low:high])
        lift = median(fit.level[risen_bin:high]) - before
        halfway = _crossing(excess, lift / 2)
        just_before = median(excess[max(0, halfway - SHORT_WINDOW) : halfway])
        jump = median(excess[halfway : halfway + SHORT_WINDOW]) - just_before
        abrupt = jump > max(_UNDER_WAY * size, min(lift, size) / 2)
        # A step may take a few readings to complete, and a ramp is under way long before one reading could show it.
        noise = float(fit.noise[low])
        if abrupt:
            threshold = max(SIGNIFICANT * noise, _FOOT_OF_A_STEP * lift)
        else:
            threshold = noise + SIGNIFICANT * fit.error[piece_start - 1]
        return start + _crossing(excess, min(threshold, lift / 2)), before, abrupt


def _crossing(excess: Floats, threshold: float) -> int:
    """The index from which most readings lie above the threshold."""
    return max(1, best_split(np.sign(excess - threshold)))
