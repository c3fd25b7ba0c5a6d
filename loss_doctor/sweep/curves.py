"""One run's curve, prepared for ranking: finite, smoothed, and turned so that lower is better."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.stats.robust import LARGEST, MAD_TO_SIGMA, median

# One lucky batch is no achievement, so a training series is a mean over this share of its readings.
_WINDOW_SHARE = 0.05
# That share of a short series is too few to average, so it gets this many readings, as long as as many windows fit.
_LEAST_WINDOW = 5
_NOISE_ORDER = 3  # differences of differences of differences leave little of a smooth curve
_LEAST_POINTS = 3  # fewer show neither a trend nor noise
_CLOSING_SHARE = 0.4  # of a run, which shows its closing pace


@dataclass(frozen=True, eq=False)
class RankedCurve:
    """A run's finite readings of one series. Each `cost` is a value, or minus the value where higher is better."""

    x: Floats  # ascending
    cost: Floats
    raw_cost: Floats  # before smoothing, so there are more of these
    sign: int  # a cost times this is the value
    unit: str  # of `x`
    series: Series

    @classmethod
    def of(cls, series: Series, higher_is_better: bool, training_readings: int, divisor: float) -> RankedCurve | None:
        """Returns None if no reading is finite. Values are divided by `divisor`, such as 100 for a percentage."""
        x = series.axis if series.progress is not None or series.step is None else series.step
        finite = np.isfinite(series.value) & np.isfinite(x)
        if not finite.any():
            return None
        sign = -1 if higher_is_better else 1
        x = np.maximum.accumulate(x[finite])
        raw_cost = sign * series.value[finite].clip(-LARGEST, LARGEST) / divisor
        window = 1 if _is_evaluation(series, training_readings) else _smoothing_window(len(raw_cost))
        unit = "reading" if series.step is None else series.unit
        return cls(x[window - 1 :], _rolling_mean(raw_cost, window), raw_cost, sign, unit, series)

    @property
    def is_smoothed(self) -> bool:
        return self._window > 1

    @property
    def _window(self) -> int:
        return len(self.raw_cost) - len(self.cost) + 1

    @property
    def has_enough_points(self) -> bool:
        return len(self.x) >= _LEAST_POINTS

    @cached_property
    def best_index(self) -> int:
        return int(self.cost.argmin())

    @property
    def lowest_cost(self) -> float:
        return float(self.cost[self.best_index])

    @cached_property
    def noise(self) -> float:
        """The standard error of one smoothed cost, estimated from the later half of the run."""
        order = min(_NOISE_ORDER, len(self.raw_cost) - 1)
        if order < 2:
            return 0.0
        later_half = max(_LEAST_POINTS, len(self.raw_cost) // 2)
        differences = np.abs(np.diff(self.raw_cost, order)[-later_half:])
        # A reward that is mostly 0 or 1 has a median difference of zero.
        spread = MAD_TO_SIGMA * median(differences) or float(differences.mean())
        variance_of_a_difference = math.comb(2 * order, order)  # in variances of one reading
        return spread / math.sqrt(variance_of_a_difference * self._window)

    @property
    def projected_gain(self) -> float | None:
        """How far the cost would fall at its closing pace in as many steps again, or None if it has no pace yet."""
        length = self.x[-1] - self.x[0]
        closing = self.x >= min(self.x[-1] - _CLOSING_SHARE * length, self.x[-_LEAST_POINTS:][0])
        centred_x = self.x[closing] - self.x[closing].mean()
        if not self.has_enough_points or not centred_x.any():
            return None
        slope = (centred_x @ self.cost[closing]) / (centred_x @ centred_x)
        return float(-slope * length)


def _is_evaluation(series: Series, training_readings: int) -> bool:
    if series.role is Role.EVAL_LOSS or Trait.HELD_OUT in series.traits:
        return True
    # A metric that is logged far less often than the loss is an evaluation's, whatever it is called.
    return series.role is not Role.REWARD and 2 * len(series) <= training_readings


def _smoothing_window(readings: int) -> int:
    return max(int(_WINDOW_SHARE * readings), min(_LEAST_WINDOW, readings // _LEAST_WINDOW), 1)


def _rolling_mean(values: Floats, size: int) -> Floats:
    """Returns the mean of each full window.

    Sums start again in each block of `size` values, so that a blow-up costs later means no precision. A window is
    then the end of one block and the start of the next.
    """
    if size == 1:
        return values
    blocks = np.append(values, np.zeros(size - len(values) % size)).reshape(-1, size)
    to_block_end = blocks[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    from_block_start = np.hstack((np.zeros((len(blocks), 1)), blocks[:, :-1].cumsum(axis=1))).ravel()
    count = len(values) - size + 1
    return np.asarray((to_block_end[:count] + from_block_start[size : size + count]) / size)
