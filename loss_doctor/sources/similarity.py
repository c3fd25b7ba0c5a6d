"""Whether two logs hold the same losses."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Ints
from loss_doctor.model.series import Series
from loss_doctor.stats.agreement import levels_agree
from loss_doctor.stats.robust import resolution

_LEAST_SHARED_READINGS = 3  # fewer may be equal by chance
# Consoles print three or four digits.
_RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT = 2e-3, 1e-4
_SAME_END = 0.05  # the share of the steps by which two logs of one run may end apart
_LEAST_TO_COMPARE_LEVELS = 8  # readings; fewer give no level to speak of
_CLOSING_READINGS = 5  # a bar's last frame may lag the logger's record, and show any of its last few readings


@np.errstate(all="ignore")
def are_copies(first: Series, second: Series) -> bool:
    """Whether two losses are equal but for rounding, when paired reading by reading or by step."""
    shared = np.arange(min(len(first), len(second)))
    pairings: list[tuple[Ints, Ints]] = [(shared, shared)]
    if first.step is not None and second.step is not None and first.unit == second.unit and len(first) != len(second):
        pairings.append(np.intersect1d(first.axis, second.axis, return_indices=True)[1:])
    return any(
        len(in_first) >= min(_LEAST_SHARED_READINGS, max(len(first), len(second)))
        and np.allclose(
            first.value[in_first], second.value[in_second], _RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT, equal_nan=True
        )
        for in_first, in_second in pairings
    )


@np.errstate(all="ignore")
def follows_closely(first: Series, second: Series) -> bool:
    """Whether two losses agree as a console does with its logger's record.

    The console may print other batches, a mean, or only the last frame of its bar.
    """
    short, long = sorted((first, second), key=len)
    if len(short) == 1:
        closing = long.value[-_CLOSING_READINGS:]
        return bool(np.isclose(closing, short.value[0], 0, resolution(short.value) / 2, equal_nan=True).any())
    if len(short) < _LEAST_TO_COMPARE_LEVELS or short.step is None or long.step is None or short.unit != long.unit:
        return False
    if abs(short.axis[-1] / long.axis[-1] - 1) > _SAME_END or (np.diff(long.axis) < 0).any():
        return False
    at_same_steps = np.searchsorted(long.axis, short.axis).clip(max=len(long) - 1)
    return levels_agree(short.value, long.value[at_same_steps])
