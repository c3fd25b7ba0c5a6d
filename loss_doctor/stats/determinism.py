"""Whether two logs hold the same values, as far as each of them rounds."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.stats.robust import resolution

_HALF = 0.501  # of a unit, with room for the error of the subtraction


def first_difference(points: Points, reference: Points) -> tuple[int, float] | None:
    """The first shared step with another value: its index in `points`, and the reference's value."""
    _, ours, theirs = np.intersect1d(points.step, reference.step, return_indices=True)
    error, round_alike = printing_error(points.value[ours], reference.value[theirs])
    differs = np.abs(points.value[ours] - reference.value[theirs]) > (0 if round_alike else error)
    if not differs.any():
        return None
    first = int(differs.argmax())
    return int(ours[first]), float(reference.value[theirs[first]])


def printing_error(ours: Floats, theirs: Floats) -> tuple[Floats, bool]:
    """How far apart two logs may write one value, and whether they round alike."""
    own, other = _rounding(ours), _rounding(theirs)
    return (own + other) * _HALF, bool(np.array_equal(own, other))


def is_float32(values: Floats) -> bool:
    single = np.finfo(np.float32)
    return bool(np.array_equal(values.clip(single.min, single.max).astype(np.float32), values, equal_nan=True))


def _rounding(values: Floats) -> Floats:
    """The unit of each value's last digit: fixed decimals, significant digits or float32, whichever was used."""
    single = np.finfo(np.float32)
    magnitude = 10.0 ** np.floor(np.log10(np.maximum(np.abs(values), single.tiny)))
    unit = np.maximum(resolution(values), resolution(values / magnitude) * magnitude)
    return np.asarray(np.maximum(unit, 2 * single.eps * np.abs(values).max() * is_float32(values)))
