"""What it costs to describe a stretch of points by one straight line."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats


class Lines:
    """The weighted least-squares line through every stretch of points, each indexed `[last, first]`. `x` ascends."""

    def __init__(self, x: Floats, y: Floats, weight: Floats) -> None:
        # Each stretch is summed from its own first point, so that no precision is lost to what came before it.
        self._x, self._y = x, y
        dx, dy = x[:, None] - x, y[:, None] - y
        w = np.where(dx >= 0, weight[:, None], 0.0)
        wx, wy = w * dx, w * dy
        self._weight, sx, sy, sxx, sxy, syy = map(_summed_down, (w, wx, wy, wx * dx, wx * dy, wy * dy))
        self._weight[self._weight == 0] = np.inf
        self._mean_x, self._mean_y = sx / self._weight, sy / self._weight
        self._spread, covariance = sxx - sx * self._mean_x, sxy - sx * self._mean_y
        self._spread[self._spread <= 0] = np.inf  # one point has no slope
        self._slope = covariance / self._spread
        self.costs: Floats = syy - sy * self._mean_y - self._slope * covariance

    def fitted(self, first: int, last: int) -> tuple[Floats, Floats]:
        """One line's value at each of its points, and the standard error of that."""
        line = last, first
        offset = self._x[first : last + 1] - self._x[first] - self._mean_x[line]
        value = self._y[first] + self._mean_y[line] + self._slope[line] * offset
        return value, np.sqrt(1 / self._weight[line] + offset**2 / self._spread[line])


def _summed_down(table: Floats) -> Floats:
    """Running sums of the columns, in place. Each addition waits for the last, so two columns go as one complex."""
    pairs, odd = table[:, : len(table) // 2 * 2].view(np.complex128), table[:, len(table) // 2 * 2 :]
    pairs.cumsum(axis=0, out=pairs)
    odd.cumsum(axis=0, out=odd)
    return table
