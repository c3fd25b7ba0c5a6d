"""Places within one series at which another training may begin, though too little shows that to cut it there."""

from __future__ import annotations

import numpy as np

from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import EventKind, marks_before
from loss_doctor.model.run import Run
from loss_doctor.model.series import ANOTHER_MODEL, ROUND, UNNAMED, Series
from loss_doctor.stats.robust import SHORT_WINDOW, median

_SHORTEST_TRAINING = 3  # readings; what comes more often is the routine of one training
_MOST_WEIGHED = 50  # seams, which bounds the cost


def leaps_at_a_seam(run: Run, curve: SeriesCurve, onset: int, top: int) -> bool:
    """Whether most of a rise comes at one seam, and goes no higher than another model might start."""
    height = curve.height
    # A long curve may have thousands of spikes, so the whole of it is searched only once a seam is near.
    seams = _seams(run, curve.series, max(0, onset - 2), top + 1)[:_MOST_WEIGHED]
    if not len(seams) or len(_seams(run, curve.series, 0, len(curve))) * _SHORTEST_TRAINING > len(curve):
        return False
    whole_rise = height[top] - height[max(0, onset - SHORT_WINDOW) : onset + 1].min()
    for seam in seams.tolist():
        before, after = median(height[max(0, seam - SHORT_WINDOW) : seam]), median(height[seam:][:SHORT_WINDOW])
        leap = max(after - before, height[seam] - max(before, height[seam - 1]))
        is_within_reach = curve.higher_is_better or height[seam] < height[:seam].max() + np.log(ANOTHER_MODEL)
        if is_within_reach and 2 * leap > whole_rise > 0:
            return True
    return False


def _seams(run: Run, series: Series, start: int, stop: int) -> Ints:
    """Returns the readings after `start` that no counter ties to the one before, at set-up, an ending or a fall."""

    def follows(*kinds: EventKind) -> Mask:
        return marks_before(np.sort([event.row for event in run.events_of(*kinds)]), series.row[start:stop])[1:]

    is_seam = follows(EventKind.SETUP, EventKind.LAUNCH, EventKind.FINISH)
    if series.step is not None:
        step = series.step[start:stop]
        moves = np.diff(step)
        is_seam &= (moves < 0) | ((moves == 0) & (step[1:] == series.step[0]))
        # Where falls pass for epochs, a fall alone says nothing.
        is_seam |= (moves < 0) & (series.epoch is None and run.printed)
        if series.epoch is not None and series.epoch_name not in (ROUND, UNNAMED):
            is_seam &= ~(np.diff(series.epoch[start:stop]) > 0)
    return np.flatnonzero(is_seam & ~follows(EventKind.RESUME, EventKind.RELAUNCH)) + start + 1
