"""Whether two logs hold the same values, as far as each of them rounds."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.stats.robust import resolution


def first_difference(points: Points, reference: Points) -> tuple[int, float] | None:
    """The first shared step with another value: its index in `points`, and the reference's value."""
    _, ours, theirs = np.intersect1d(points.step, reference.step, return_indices=True)
    rounding = _rounding(points.value)[ours] + _rounding(reference.value)[theirs]
    same_precision = np.array_equal(_rounding(points.value[ours]), _rounding(reference.value[theirs]))
    differs = np.abs(points.value[ours] - reference.value[theirs]) > (0 if same_precision else rounding * 0.501)
    if not differs.any():
        return None
    first = int(differs.argmax())
    return int(ours[first]), float(reference.value[theirs[first]])


def _rounding(values: Floats) -> Floats:
    """The unit of each value's last digit: fixed decimals, significant digits or float32, whichever was used."""
    single = np.finfo(np.float32)
    magnitude = 10.0 ** np.floor(np.log10(np.maximum(np.abs(values), single.tiny)))
    unit = np.maximum(resolution(values), resolution(values / magnitude) * magnitude)
    is_float32 = np.array_equal(values.clip(single.min, single.max).astype(np.float32), values)
    return np.asarray(np.maximum(unit, 2 * single.eps * np.abs(values).max() * is_float32))
