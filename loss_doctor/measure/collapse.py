"""Whether a reward lost what it had won, and for how long it has been down."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.measure.curve import Curve
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import stretches

LOST_SHARE = 0.7  # of what the reward had won; a smaller loss is a setback
LEAST_REWARDS = 6  # readings, to show both a level and a fall from it
_LEAST_DOWN = 3  # readings; fewer may be an unlucky batch
_LEAST_NOISES = 3.0  # times the scatter of single readings; a smaller fall must be sure
_LEAST_GAIN = 0.25  # of the best level; a run that gained less has little to lose but what it came with
_LEAST_SHARE_OF_RUN = 0.1  # spent down: policies often dip and come back
_SHOWN_BY_THE_MEAN = 0.25  # of the fitted fall; means over long stretches blur both ends of it
_OUTLASTS = 3  # times the longest dip that the run has come back from


class Collapse(NamedTuple):
    onset: int  # where the fall began
    best: float
    end: float
    readings_down: int  # readings in the lower half of the fall
    longest_dip: int  # readings in an earlier fall as deep, from which it came back
    had_risen: bool  # well above its start, before the fall
    certainty: Certainty  # that it is more than a dip


def collapse_of(reward: Curve | None, lost_share: float = LOST_SHARE) -> Collapse | None:
    """Returns the fall in which a reward lost this share of its gain and stayed down, or None."""
    if reward is None or reward.rise is None:
        return None
    fall = reward.rise  # a curve's "rise" is a turn for the worse
    certainty = fall.change.exceeds()
    if certainty < Certainty.LIKELY:
        return None
    if certainty < Certainty.SURE and fall.change.estimate.value < _LEAST_NOISES * reward.noise:
        return None
    had_risen = fall.best - reward.start > _LEAST_GAIN * abs(fall.best)
    at_stake = fall.best - reward.start if had_risen else fall.best
    fit = reward.fit
    halfway = (fit.level[reward.best_bin] + fit.level[-1]) / 2
    good_starts, good_stops = (fit.edges[bins] for bins in stretches(fit.level < halfway))
    if not len(good_stops):
        return None
    readings_down = len(reward) - int(good_stops[-1])
    if not 0 < lost_share * at_stake <= fall.best - fall.end or readings_down < _LEAST_DOWN:
        return None
    if not _fell_on_average(reward, fall.onset, fall.best - fall.end):
        return None
    longest_dip = int(np.max(good_starts[1:] - good_stops[:-1], initial=0))
    if readings_down < max(_LEAST_SHARE_OF_RUN * len(reward), _OUTLASTS * longest_dip):
        certainty = Certainty.LIKELY
    return Collapse(fall.onset, fall.best, fall.end, readings_down, longest_dip, had_risen, certainty)


def _fell_on_average(reward: Curve, onset: int, fitted_fall: float) -> bool:
    """A policy is after the mean. The fit follows the usual episode, which can sink while a few great ones make up."""
    width = max(1, min(onset, len(reward) - onset) // 2)
    # A gradual fall may be dated long after its peak, and a brief peak is lost in a wide mean.
    sums = np.cumsum(np.append(0, reward.values[: onset + 1]))
    best_stretch = (sums[width:] - sums[:-width]).max() / width
    before = max(best_stretch, reward.values[: onset + 1][-max(2, width // 4) :].mean())
    return bool(before - reward.values[-width:].mean() > _SHOWN_BY_THE_MEAN * fitted_fall)
