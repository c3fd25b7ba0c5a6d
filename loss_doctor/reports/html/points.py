"""Chooses which readings of a long line the page carries. None is moved or changed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.reports.figure import Line

MOST_AROUND = 300  # readings on either side of a finding
_TREND_POINTS, _LEAST_IN_A_STRETCH = 60, 10


def thinned(line: Line, most: int, findings: Sequence[float] = ()) -> Line:
    """The lowest and the highest of each stretch, where NaN begins and ends, and all readings around the findings."""
    count = len(line.x)
    if count <= most:
        return line
    reach = min(MOST_AROUND, most // (4 * len(findings))) if findings else 0
    around = (line.x.searchsorted(findings)[:, None] + np.arange(-reach, reach + 1)).ravel()
    finite = np.isfinite(line.value)
    size = -(-2 * count // max(2, most - min(len(around), most // 2)))
    lowest = _stretches(np.where(finite, line.value, np.inf), size, np.inf).argmin(axis=1)
    highest = _stretches(np.where(finite, line.value, -np.inf), size, -np.inf).argmax(axis=1)
    # A NaN counts with the readings on both sides of it, or the line would have a gap that the run had not.
    changes = np.flatnonzero(finite[1:] != finite[:-1])
    changes = changes[:: 1 + 4 * len(changes) // most]
    starts = np.arange(0, count, size)
    chosen = np.concatenate(([0, count - 1], starts + lowest, starts + highest, changes, changes + 1, around))
    return line.select(np.unique(chosen[(chosen >= 0) & (chosen < count)]))


def trend(line: Line) -> Line | None:
    """The middle reading of each stretch. Unlike a mean, it does not rise ahead of a blow-up, nor after a spike."""
    finite = line.select(np.isfinite(line.value))
    size = len(finite.x) // _TREND_POINTS
    if size < _LEAST_IN_A_STRETCH:
        return None
    whole = finite.value[: len(finite.x) // size * size].reshape(-1, size)
    middles: Ints = np.argpartition(whole, size // 2, axis=1)[:, size // 2] + size * np.arange(len(whole))
    return finite.select(middles)._replace(label=f"median of each {size:,} readings")


def _stretches(values: Floats, size: int, filler: float) -> Floats:
    return np.concatenate((values, np.full(-len(values) % size, filler))).reshape(-1, size)
