"""What became of a reward: whether it improved, and whether it then collapsed."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.curve import LARGEST, Curve
from loss_doctor.stats.robust import SIGNIFICANT, median, quantile, stretches

LOST_SHARE = 0.7
LIVE_READINGS = 50
LEAST_STRETCH = 3  # readings; fewer may be a lucky or an unlucky batch
# Rewards of single episodes are often all or nothing, so that their medians say little. Their means are fitted.
_MOST_BLOCKS = 200
_OUTLYING = 0.02  # share of the readings at either extreme
# A reward's zero is arbitrary, so it is not judged on a log scale. This many ranges from zero, that scale is linear.
_OFFSET = 5.0
# Peak and trough were picked for being far apart, so they need more standard errors than one planned comparison.
_SURE = 5.0
_SHORT = 30  # readings
_LEAST_GAIN = 0.25  # of the best level; a run that gained less has little to lose but what it came with
_LEAST_SHARE_OF_RUN, _LIVE_SHARE_OF_RUN = 0.1, 0.3  # spent down: policies often dip and come back
_OUTLASTS = 3  # times the longest dip that the run has come back from
_RECOVERING = 0.1  # of the fall, regained while down
_NOTHING_LEFT = 0.1  # of the best level


class Collapse(NamedTuple):
    onset: int  # where the fall began
    start: float
    best: float
    end: float
    down: int  # readings in the lower half of the fall
    share_down: float  # of the run
    longest_dip: int  # readings in an earlier fall as deep, from which it came back
    rose: bool
    recovering: bool

    def is_final(self, live_readings: float | None) -> bool:
        """Whether it is more than a dip. `live_readings` is the patience owed to a run that is still going."""
        if self.down < _OUTLASTS * self.longest_dip:
            return False
        if live_readings is None:
            return self.share_down >= _LEAST_SHARE_OF_RUN
        # Many agents get worse before they learn at all.
        hopeless = not self.recovering and (self.rose or self.end <= _NOTHING_LEFT * self.best)
        return hopeless and self.down >= live_readings and self.share_down >= _LIVE_SHARE_OF_RUN


class Reward:
    """Finite readings of something where more is better."""

    def __init__(self, values: Floats) -> None:
        self.values = values.clip(-LARGEST, LARGEST)
        self._block = math.ceil(len(values) / _MOST_BLOCKS) or 1
        self._spare = len(values) % self._block  # left out at the start, since the end matters more
        self._means = self.values[self._spare :].reshape(-1, self._block).mean(axis=1)

    def improved(self, since: int = 0) -> bool:
        """Whether it ends clearly above where it stood at this reading, and has not collapsed."""
        later = self._means[max(0, since - self._spare) // self._block :]
        if len(later) < 2 * LEAST_STRETCH:
            return False
        closing = later[-max(LEAST_STRETCH, len(later) // 4) :]
        # It may do its learning at once or over the whole run, so a short opening and a long one are tried.
        openings = (later[: max(LEAST_STRETCH, len(later) // parts)] for parts in (20, 4))
        return any(_errors_above(closing, one) > SIGNIFICANT for one in openings) and not self.collapse()

    def sank(self) -> tuple[float, float] | None:
        """Its opening and closing levels, if it lost a good part of what it came with and never stood higher."""
        if len(self._means) < _SHORT:
            return None
        opening, closing = (
            self._means[: max(LEAST_STRETCH, len(self._means) // 20)],
            self._means[len(self._means) // 2 :],
        )
        start, end = float(opening.mean()), float(closing.mean())
        never_rose = quantile(self._means, 1 - _OUTLYING) <= opening.max() and quantile(closing, 1 - _OUTLYING) < start
        return (start, end) if never_rose and start - end > _LEAST_GAIN * abs(start) else None

    @cached_property
    def _fitted(self) -> tuple[Curve, Floats] | None:
        """The curve of the negated reward, and the fitted reward of each block."""
        if len(self._means) < 2 * LEAST_STRETCH:
            return None
        low, high = quantile(self._means, _OUTLYING), quantile(self._means, 1 - _OUTLYING)
        if not high > low:
            return None
        curve = Curve(_OFFSET - (self._means.clip(low, high) - low) / (high - low))
        levels = low + (high - low) * (_OFFSET - np.exp(curve.fit.level)).clip(0, 1)
        return curve, np.repeat(levels, curve.fit.sizes)

    def collapse(self, lost_share: float = LOST_SHARE) -> Collapse | None:
        if self._fitted is None:
            return None
        (curve, level), means = self._fitted, self._means
        # In a few readings, the fall itself passes for noise and hides from the fit.
        if curve.rise is None and len(means) > _SHORT:
            return None
        level = means if curve.rise is None else level
        best, peak = float(level.max()), int(level.argmax())
        starts, stops = stretches(level > (best + level[-1]) / 2)
        if not len(starts):
            return None
        fell = int(stops[-1])
        up, down = means[starts[np.searchsorted(starts, peak, side="right") - 1] : fell], means[fell:]
        fewest = min(len(up), len(down))
        # The scatter of a few readings is itself uncertain.
        if fewest < LEAST_STRETCH or _errors_above(up, down) < _SURE * (1 + LEAST_STRETCH / fewest):
            return None
        # The fit may overshoot the opening readings, or have lost a quick first rise among the outliers.
        start = min(float(max(level[: peak + 1].min(), means[: peak + 1].min())), median(means[:LEAST_STRETCH]))
        end = float(down[len(down) // 2 :].mean())
        rose = best - median(means[:LEAST_STRETCH]) > _LEAST_GAIN * abs(best)
        if best - end < lost_share * (best - start if rose else best if best > 0 else math.inf):
            return None
        onset = min(curve.rise.onset, fell) if curve.rise else fell
        return Collapse(
            self._spare + onset * self._block,
            start,
            best,
            end,
            len(down) * self._block,
            len(down) / len(means),
            int((starts[1:] - stops[:-1]).max(initial=0)) * self._block,
            rose,
            bool(level[-1] - level[fell:].min() > _RECOVERING * (best - end)),
        )


def _errors_above(higher: Floats, lower: Floats) -> float:
    """Welch's t: by how many standard errors one mean tops the other."""
    gap = float(higher.mean() - lower.mean())
    both = np.concatenate((higher, lower))
    # Wins and losses come in streaks by chance, and a streak has no scatter of its own.
    is_binary = np.isin(both, (both.min(), both.max())).all()
    error = math.sqrt(sum(float((both if is_binary else part).var(ddof=1)) / len(part) for part in (higher, lower)))
    return gap / error if error else 0.0
