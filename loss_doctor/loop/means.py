"""Turns the mean of an epoch so far back into the values of its batches.

The rules cannot judge the mean: it is smooth, so one hard batch at the start of an epoch looks like a lasting rise.
"""

from __future__ import annotations

_ROUNDING = 2e-7  # of a float32 sum, and of the two means taken from it
# Rounding grows with the sum, so a long epoch takes one more batch to a reading after each so many.
_BATCHES_AT_FULL_DETAIL = 10_000


class RunningMean:
    """Undoes the running mean of one series in one epoch."""

    def __init__(self) -> None:
        # Of the epoch, as of the last answer:
        self._batches = 0
        self._weight = self._sum = 0.0

    def since_last(self, mean: float, batches: int, weight: float) -> float | None:
        """Returns the mean of the batches since the last answer, or None while rounding would blur it.

        `batches` and `weight`, which counts their samples, are those of the epoch so far.
        """
        if batches - self._batches <= batches // _BATCHES_AT_FULL_DETAIL or weight <= self._weight:
            return None
        added_sum = mean * weight - self._sum
        added_weight = weight - self._weight
        self._batches, self._weight, self._sum = batches, weight, mean * weight
        return 0.0 if abs(added_sum) <= _ROUNDING * abs(self._sum) else added_sum / added_weight
