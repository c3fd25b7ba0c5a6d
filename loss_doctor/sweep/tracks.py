"""One run's curve, as it is ranked."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Role, Series, Trait
from loss_doctor.stats.robust import LARGEST, MAD_TO_SIGMA, SHORT_WINDOW, median

# One lucky batch is no achievement, so a training series is a mean over this share of its readings.
_WINDOW = 0.05
_NOISE_ORDER, _LEAST_POINTS = 3, 3
_LATE = 0.4  # the share of a run that shows its closing pace


@dataclass(frozen=True, eq=False)
class Track:
    """Finite readings. Each `cost` is a value, or minus the value where more is better."""

    x: Floats  # ascending
    cost: Floats
    raw: Floats  # the costs before smoothing, of which there are more
    sign: int
    unit: str
    series: Series

    @classmethod
    def of(cls, series: Series, rising: bool, training_readings: int = 0, unit_size: float = 1) -> Track | None:
        """`unit_size` is what each value is divided by, such as 100 for a percentage."""
        x = series.axis if series.progress is not None or series.step is None else series.step
        known = np.isfinite(series.value) & np.isfinite(x)
        if not known.any():
            return None
        sign = -1 if rising else 1
        x, raw = np.maximum.accumulate(x[known]), sign * series.value[known].clip(-LARGEST, LARGEST) / unit_size
        is_evaluation = series.role is Role.EVAL_LOSS or Trait.HELD_OUT in series.traits
        # A metric that is logged far less often than the loss is an evaluation's, whatever it is called.
        is_evaluation |= series.role is not Role.REWARD and 2 * len(series) <= training_readings
        size = 1 if is_evaluation else max(int(_WINDOW * len(raw)), min(SHORT_WINDOW, len(raw) // SHORT_WINDOW), 1)
        unit = "reading" if series.step is None else series.unit
        return cls(x[size - 1 :], _means(raw, size), raw, sign, unit, series)

    @property
    def is_smoothed(self) -> bool:
        return self._window > 1

    @property
    def _window(self) -> int:
        return len(self.raw) - len(self.cost) + 1

    @property
    def is_a_curve(self) -> bool:
        return len(self.x) >= _LEAST_POINTS

    @cached_property
    def best(self) -> int:
        return int(self.cost.argmin())

    @property
    def lowest(self) -> float:
        return float(self.cost[self.best])

    @cached_property
    def noise(self) -> float:
        """Of one cost, from the later half. Differences of differences leave little of a smooth curve."""
        order = min(_NOISE_ORDER, len(self.raw) - 1)
        if order < 2:
            return 0.0
        rough = np.abs(np.diff(self.raw, order)[-max(_LEAST_POINTS, len(self.raw) // 2) :])
        # A reward that is mostly 0 or 1 has a median of zero.
        return (MAD_TO_SIGMA * median(rough) or float(rough.mean())) / math.sqrt(
            math.comb(2 * order, order) * self._window
        )

    @property
    def gain_ahead(self) -> float | None:
        """What it would gain at its closing pace in as many steps again. None if it is too short to have a pace."""
        late = self.x >= min(self.x[-1] - _LATE * (self.x[-1] - self.x[0]), self.x[-_LEAST_POINTS:][0])
        x, cost = self.x[late] - self.x[late].mean(), self.cost[late]
        if not self.is_a_curve or not x.any():
            return None
        return float(-(x @ cost) / (x @ x) * (self.x[-1] - self.x[0]))


def _means(values: Floats, size: int) -> Floats:
    """Of each full window. Sums start again in each block, so that a blow-up costs later means no precision."""
    if size == 1:
        return values
    blocks = np.append(values, np.zeros(size - len(values) % size)).reshape(-1, size)
    onwards = blocks[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    before = np.hstack((np.zeros((len(blocks), 1)), blocks[:, :-1].cumsum(axis=1))).ravel()
    count = len(values) - size + 1
    return np.asarray((onwards[:count] + before[size : size + count]) / size)
