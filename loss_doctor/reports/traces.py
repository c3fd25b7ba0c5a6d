"""Curves cut into the columns of a coarse drawing. Each keeps its extremes, so a spike of one step survives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Mask

_LOG_SCALE_RATIO = 20.0  # from this ratio of largest to smallest value, a linear scale would flatten the curve
_LARGEST = 1e300  # sums and differences of these stay finite


class Trace(NamedTuple):
    """A curve's range in each bucket that holds a reading. Where none is finite, the values are NaN."""

    bucket: np.typing.NDArray[np.int64]
    low: Floats
    high: Floats
    mean: Floats
    has_nan: Mask  # or an infinity


def thin(x: Floats, values: Floats, buckets: int, span: tuple[float, float]) -> Trace:
    """Reduces a curve to `buckets` equally wide buckets over `span`. `x` ascends."""
    first, last = span
    edges = first + (last - first) * (np.arange(1, buckets) - 0.5) / (buckets - 1)
    starts = np.concatenate(([0], np.searchsorted(x, edges, side="right")))
    filled = np.flatnonzero(np.diff(starts, append=len(x)))
    starts = starts[filled]
    finite = np.isfinite(values)
    finite_values = np.where(finite, values.clip(-_LARGEST, _LARGEST), np.nan)
    counts = np.add.reduceat(finite, starts)
    with np.errstate(all="ignore"):
        mean = np.add.reduceat(np.nan_to_num(finite_values), starts) / counts
    has_nan = counts < np.diff(starts, append=len(x))
    return Trace(
        filled, np.fmin.reduceat(finite_values, starts), np.fmax.reduceat(finite_values, starts), mean, has_nan
    )


class Scale(NamedTuple):
    """A vertical scale: logarithmic where the values span more than a linear one could show."""

    low: float
    high: float
    unit: float | None = None  # linear within this distance of zero, and logarithmic beyond

    @classmethod
    def fitting(cls, values: Floats, linear: bool = False) -> Scale:
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0.0, 1.0)
        low, high = float(values.min()), float(values.max())
        if low == high:
            return cls(low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1))
        sizes = np.abs(values[values != 0])
        unit = float(sizes.min() / 10 if low > 0 else np.quantile(sizes, 0.25))
        is_wide = not linear and sizes.max() / _LOG_SCALE_RATIO > (low if low > 0 else unit)
        if not is_wide:
            return cls(low, high)
        least_unit = max(float(sizes.max()), 1) * 1e-300  # a value divided by less would overflow
        return cls(low, high, max(unit, least_unit))

    def _warp(self, values: Floats | float) -> Floats:
        return np.asarray(values) if self.unit is None else np.arcsinh(np.asarray(values) / self.unit)

    def share(self, values: Floats) -> Floats:
        """Returns how high up each value lies: 0 at the bottom, 1 at the top."""
        bottom, top = self._warp(self.low), self._warp(self.high)
        return np.asarray((self._warp(values) - bottom) / ((top - bottom) or 1))

    def value_at(self, share: float) -> float:
        if share in (0, 1):
            return self.high if share else self.low
        warped = float(self._warp(self.low) * (1 - share) + self._warp(self.high) * share)
        return warped if self.unit is None else float(np.sinh(warped) * self.unit)
