"""A measured number with its standard error, and how sure that makes a claim about it."""

from __future__ import annotations

import math
from enum import IntEnum, auto
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats


class Certainty(IntEnum):
    """How far the data support a claim, weakest first."""

    UNSUPPORTED = auto()
    POSSIBLE = auto()
    LIKELY = auto()
    SURE = auto()


# The chance that noise alone would support a claim so well. SURE can fail a run, and real noise has heavier tails
# than Student's t allows for, so it lies far below the rate of false alarms that we accept.
_MOST_CHANCE = {Certainty.SURE: 1e-4, Certainty.LIKELY: 0.01, Certainty.POSSIBLE: 0.1}
_BEYOND_AN_INTERVAL = 0.025  # on either side: intervals cover 95%
# From so many degrees of freedom on, Student's t is all but normal. A long log is then spared the import of
# scipy.special, which takes as long as reading a million rows.
_NEARLY_NORMAL = 120


def certainty_of(chance: float) -> Certainty:
    return next((level for level, most in _MOST_CHANCE.items() if chance <= most), Certainty.UNSUPPORTED)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Estimate(NamedTuple):
    value: float
    error: float  # its standard error
    degrees: float  # the degrees of freedom behind that error

    def minus(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, math.hypot(self.error, other.error), min(self.degrees, other.degrees))

    def exceeds(self, least: float = 0.0, tries: float = 1) -> Certainty:
        """Returns how sure it is, by Student's t, that the true value is above `least`.

        `tries` is the number of estimates of which this was picked as the most extreme.
        """
        distance = (least - self.value) / self.error
        if_normal = certainty_of(tries * NormalDist().cdf(distance))
        # The heavier tails of t can only weaken a claim.
        if self.degrees >= _NEARLY_NORMAL or if_normal is Certainty.UNSUPPORTED:
            return if_normal
        from scipy.special import stdtr

        return certainty_of(tries * float(stdtr(self.degrees, distance)))

    def interval(self) -> Interval:
        """Returns the 95% confidence interval."""
        if self.degrees >= _NEARLY_NORMAL:
            margin = self.error * NormalDist().inv_cdf(1 - _BEYOND_AN_INTERVAL)
        else:
            from scipy.special import stdtrit

            margin = self.error * float(stdtrit(self.degrees, 1 - _BEYOND_AN_INTERVAL))
        return Interval(self.value, self.value - margin, self.value + margin)


def falls_in_order(values: Floats) -> Certainty:
    """Kendall's rank test for a downward trend. It needs no estimate of the noise, so it suits a few readings."""
    count = len(values)
    falling_pairs = float(np.triu(np.sign(values[:, None] - values)).sum())
    deviation = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return certainty_of(NormalDist().cdf(-falling_pairs / deviation)) if deviation else Certainty.UNSUPPORTED
