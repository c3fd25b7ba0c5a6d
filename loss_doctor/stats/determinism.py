"""Whether two logs hold the same values, as far as each of them rounds."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.stats.robust import resolution

_HALF = 0.501  # of a unit, with room for the error of the subtraction


def first_difference(points: Points, reference: Points) -> tuple[int, float] | None:
    """Returns the index in `points` of the first shared step that differs, and the reference's value. None if none."""
    _, ours, theirs = np.intersect1d(points.step, reference.step, return_indices=True)
    error, round_alike = printing_error(points.value[ours], reference.value[theirs])
    differs = np.abs(points.value[ours] - reference.value[theirs]) > (0 if round_alike else error)
    if not differs.any():
        return None
    first = int(differs.argmax())
    return int(ours[first]), float(reference.value[theirs[first]])


def printing_error(ours: Floats, theirs: Floats) -> tuple[Floats, bool]:
    """Returns how far apart two logs may write each value, and whether they round alike."""
    own, other = _rounding(ours), _rounding(theirs)
    return (own + other) * _HALF, bool(np.array_equal(own, other))


def is_float32(values: Floats) -> bool:
    float32_info = np.finfo(np.float32)
    return bool(
        np.array_equal(values.clip(float32_info.min, float32_info.max).astype(np.float32), values, equal_nan=True)
    )


def _rounding(values: Floats) -> Floats:
    """Returns the unit of each value's last digit: by fixed decimals, significant digits or float32, as was used."""
    float32_info = np.finfo(np.float32)
    magnitude = 10.0 ** np.floor(np.log10(np.maximum(np.abs(values), float32_info.tiny)))
    unit = np.maximum(resolution(values), resolution(values / magnitude) * magnitude)
    if is_float32(values):
        unit = np.maximum(unit, 2 * float32_info.eps * np.abs(values).max())
    return np.asarray(unit)
