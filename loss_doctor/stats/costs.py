"""What it costs to describe a stretch of points by one straight line."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from loss_doctor.model.arrays import Floats


class Lines:
    """The weighted least-squares line through every stretch of points, each indexed `[last, first]`. `x` ascends."""

    def __init__(self, x: Floats, y: Floats, weight: Floats) -> None:
        # Each stretch is summed from its own first point, so that no precision is lost to what came before it.
        self._x, self._y = x, y
        dx, dy = x[:, None] - x, y[:, None] - y
        w = _lower_triangle(len(x)) * weight[:, None]
        wx, wy = w * dx, w * dy
        terms = (w, wx, wy, wx * dx, wx * dy, wy * dy)
        self._weight, self._sx, self._sy, sxx, sxy, syy = (term.cumsum(axis=0) for term in terms)
        with np.errstate(invalid="ignore"):  # where `first` is the later
            mean_x = self._sx / self._weight
            sxx -= self._sx * mean_x
            sxy -= mean_x * self._sy
            np.copyto(sxx, np.inf, where=sxx <= 0)  # one point has no slope
            self._spread = sxx
            self._slope = sxy / sxx
            syy -= sxy * self._slope
            syy -= self._sy / self._weight * self._sy
        self.costs: Floats = syy  # the weighted sum of squared residuals

    def fitted(self, first: int, last: int) -> tuple[Floats, Floats]:
        """Returns the value of one stretch's line at each of its points, and the standard error of that."""
        weight, sx, sy, slope, spread = (
            table.item(last, first) for table in (self._weight, self._sx, self._sy, self._slope, self._spread)
        )
        offset = self._x[first : last + 1] - (self._x.item(first) + sx / weight)
        return self._y.item(first) + sy / weight + slope * offset, np.sqrt(1 / weight + offset**2 / spread)


@lru_cache(maxsize=8)
def _lower_triangle(count: int) -> Floats:
    return np.tri(count)
