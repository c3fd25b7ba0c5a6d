"""Whether two logs hold the same losses."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.run import Series
from loss_doctor.stats.agreement import levels_agree
from loss_doctor.stats.robust import resolution

_LEAST_SHARED_READINGS = 3
# Consoles print three or four digits.
_RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT = 2e-3, 1e-4
_SAME_END = 0.05  # as a share of the steps
_LEAST_TO_COMPARE_LEVELS, _CLOSING_READINGS = 8, 5


@np.errstate(all="ignore")
def are_copies(a: Series, b: Series) -> bool:
    pairings = [(np.arange(min(len(a), len(b))),) * 2]
    if a.step is not None and b.step is not None and a.unit == b.unit and len(a) != len(b):
        pairings.append(np.intersect1d(a.axis, b.axis, return_indices=True)[1:])
    return any(
        len(ours) >= min(_LEAST_SHARED_READINGS, max(len(a), len(b)))
        and np.allclose(a.value[ours], b.value[theirs], _RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT, equal_nan=True)
        for ours, theirs in pairings
    )


@np.errstate(all="ignore")
def follows_closely(a: Series, b: Series) -> bool:
    """As a console does its logger's record, though it prints other batches, a mean, or only its last frame."""
    short, long = sorted((a, b), key=len)
    if len(short) == 1:
        closing = long.value[-_CLOSING_READINGS:]
        return bool(np.isclose(closing, short.value[0], 0, resolution(short.value) / 2, equal_nan=True).any())
    if len(short) < _LEAST_TO_COMPARE_LEVELS or short.step is None or long.step is None or short.unit != long.unit:
        return False
    if abs(short.axis[-1] / long.axis[-1] - 1) > _SAME_END or (np.diff(long.axis) < 0).any():
        return False
    return levels_agree(short.value, long.value[np.searchsorted(long.axis, short.axis).clip(max=len(long) - 1)])
