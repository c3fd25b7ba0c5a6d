"""Whether a reward lost what it had won, and for how long it has been down."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.measure.curve import Curve
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import stretches

LOST_SHARE = 0.7
LEAST_REWARDS = 6
_LEAST_DOWN = 3  # readings; fewer may be an unlucky batch
_LEAST_NOISES = 3.0  # times the scatter of single readings; a smaller fall must be sure
_LEAST_GAIN = 0.25  # of the best level; a run that gained less has little to lose but what it came with
_LEAST_SHARE_OF_RUN = 0.1  # spent down: policies often dip and come back
_OUTLASTS = 3  # times the longest dip that the run has come back from


class Collapse(NamedTuple):
    onset: int  # where the fall began
    best: float
    end: float
    down: int  # readings in the lower half of the fall
    longest_dip: int  # readings in an earlier fall as deep, from which it came back
    rose: bool
    certainty: Certainty  # that it is more than a dip


def collapse_of(reward: Curve | None, lost_share: float = LOST_SHARE) -> Collapse | None:
    if reward is None or (rise := reward.rise) is None or rise.change.exceeds() < Certainty.LIKELY:
        return None
    if rise.change.exceeds() < Certainty.SURE and rise.change.estimate.value < _LEAST_NOISES * reward.noise:
        return None
    rose = rise.best - reward.start > _LEAST_GAIN * abs(rise.best)
    had = rise.best - reward.start if rose else rise.best
    fit = reward.fit
    halfway = (fit.level[reward.best_bin] + fit.level[-1]) / 2
    starts, stops = (fit.edges[bins] for bins in stretches(fit.level < halfway))
    if not len(stops):
        return None
    down, longest_dip = len(reward) - int(stops[-1]), int(np.max(starts[1:] - stops[:-1], initial=0))
    if not 0 < lost_share * had <= rise.best - rise.end or down < _LEAST_DOWN:
        return None
    outlasts_a_dip = down >= max(_LEAST_SHARE_OF_RUN * len(reward), _OUTLASTS * longest_dip)
    certainty = rise.change.exceeds() if outlasts_a_dip else Certainty.LIKELY
    return Collapse(rise.onset, rise.best, rise.end, down, longest_dip, rose, certainty)
