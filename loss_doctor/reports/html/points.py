"""Chooses which readings of a long line the page carries. None is moved or changed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.reports.figure import Line

_MOST_AROUND = 300  # readings on either side of a finding
_TREND_POINTS = 60
_LEAST_IN_A_STRETCH = 10  # readings; the median of fewer is little smoother than they are


def thinned(line: Line, most: int, marked_x: Sequence[float] = ()) -> Line:
    """Returns about `most` readings of a line.

    They are the lowest and the highest of each stretch, those where NaN begins and ends, and all near `marked_x`.
    """
    count = len(line.x)
    if count <= most:
        return line
    reach = min(_MOST_AROUND, most // (4 * len(marked_x))) if marked_x else 0
    around = (line.x.searchsorted(marked_x)[:, None] + np.arange(-reach, reach + 1)).ravel()
    finite = np.isfinite(line.value)
    points_for_stretches = max(2, most - min(len(around), most // 2))
    size = math.ceil(2 * count / points_for_stretches)  # each stretch gives two points
    lowest = _stretches(np.where(finite, line.value, np.inf), size, np.inf).argmin(axis=1)
    highest = _stretches(np.where(finite, line.value, -np.inf), size, -np.inf).argmax(axis=1)
    # A NaN counts with the readings on both sides of it, or the line would have a gap that the run had not.
    changes = np.flatnonzero(finite[1:] != finite[:-1])
    changes = changes[:: 1 + 4 * len(changes) // most]  # two points each, in half of `most` at most
    starts = np.arange(0, count, size)
    chosen = np.concatenate(([0, count - 1], starts + lowest, starts + highest, changes, changes + 1, around))
    return line.select(np.unique(chosen[(chosen >= 0) & (chosen < count)]))


def trend(line: Line) -> Line | None:
    """Returns the median reading of each stretch, or None for a short line.

    Unlike a mean, a median does not rise ahead of a blow-up, nor after a spike.
    """
    finite = line.select(np.isfinite(line.value))
    size = len(finite.x) // _TREND_POINTS
    if size < _LEAST_IN_A_STRETCH:
        return None
    whole = finite.value[: len(finite.x) // size * size].reshape(-1, size)
    middles: Ints = np.argpartition(whole, size // 2, axis=1)[:, size // 2] + size * np.arange(len(whole))
    return finite.select(middles)._replace(label=f"median of each {size:,} readings")


def _stretches(values: Floats, size: int, filler: float) -> Floats:
    """Returns the values in rows of `size`, the last padded with `filler`."""
    return np.concatenate((values, np.full(-len(values) % size, filler))).reshape(-1, size)
