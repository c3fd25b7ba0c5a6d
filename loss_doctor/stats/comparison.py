"""Compares a curve with those of known-good runs: how much worse it is, and how much worse another seed could be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.stats.robust import SIGNIFICANT, best_split, median, noise, resolution, spread

_FINAL_SHARE = 0.25  # the last part of the shared steps, over which levels are compared
_OPENING_SHARE = 0.02  # of the readings: enough that a wild first few are not taken for the start
_BLOCKS = 10  # of a stretch. The highest and lowest are left out of a loss, so that one spike is not a regression
_LASTING = 3  # readings; fewer may be one bad evaluation
_LEAST_FOR_NOISE = 8  # readings; fewer do not show their own noise
_UNSEEN_NOISE = 0.01  # of the level: the least noise that is assumed of so short a curve
_NEGLIGIBLE = 1e-5  # of the opening loss: what is left below this is as good as zero
# What one baseline cannot show: how far seeds end apart, as a standard deviation. For a loss it grows with the square
# of the e-folds fallen, from 0.5% after a fourfold fall to 12% after a thousandfold one.
SEED_SPREAD_OF_A_LOSS = 0.0025
SEED_SPREAD_OF_A_GAIN = 0.035  # for a reward, or a loss that is not positive, as a share of what was gained
_SEEDS_AT_FIRST = 0.015  # of the level, on top: seeds differ more on the way than at the end
_WEIGHT_OF_GUESSED_SPREAD = 2  # the spread guessed from the three numbers above counts as this many baselines
_BEYOND_THE_SPREAD = 4.0  # standard deviations: more than is usual, since a few baselines give only a rough one
# A run that swings wildly must not widen its own limit, so its standard error is capped at the larger of these.
_MOST_OWN_ERROR = 0.05  # of its level
_NOISIER = 2.0  # times the baselines' standard error
_SLOW_START = 0.3  # of its steps so far, by which a seed may lag at first. This shrinks to nothing at the end
_RECENT_SHARE = 1 / 16  # short enough to show a run that has only just left a plateau


class _Level(NamedTuple):
    height: float
    error: float  # from noise alone


class Gap:
    """How far a curve ends from its baselines, and the limit that it must keep to.

    It works in heights, where more is worse: logarithms of a positive loss, and else the values, negated if `rising`.
    """

    def __init__(
        self, ours: Points, theirs: Sequence[Points], tolerance: float, rising: bool = False, opening: float = 0.0
    ) -> None:
        """All curves share some steps. `opening` is the untrained model's level, which a first evaluation is past."""
        self._curve, self._baselines = ours, theirs
        self._tolerance = tolerance
        self._sign = -1 if rising else 1
        self._is_logarithmic = not rising and all(baseline.value.min() >= 0 for baseline in theirs)
        openings = [opening_of(baseline) for baseline in theirs]
        self._openings = [max(level, opening) for level in openings] if self._is_logarithmic else openings
        rounding = max(resolution(curve.value) for curve in (ours, *theirs))
        self._floor = max(rounding, _NEGLIGIBLE * max(self._openings), np.finfo(float).tiny)
        self._start = max(float(curve.step[0]) for curve in (ours, *theirs))
        self._end = min(float(baseline.step[-1]) for baseline in theirs)
        self.last = min(float(ours.step[-1]), self._end)
        self.first = self._final_stretch_from(self.last)
        origin = min(float(baseline.step[0]) for baseline in theirs)
        self.covered = (self.last - origin) / (self._end - origin) if self._end > origin else 1.0

        self.value = self._mean(ours, self.first, self.last)
        self.baseline = self._baseline_mean(self.first, self.last)
        self._level = self._level_of(ours, self.first, self.last)
        self._expected = self._height(self.baseline)
        to_go = 1 - self.covered
        self._limit_height = max(
            self._highest_passing(max(self._start, self.first - lag), max(self._start, self.last - lag), to_go)
            for lag in {0, _SLOW_START * to_go * (self.last - origin)}
        )

    @property
    def limit(self) -> float:
        return (
            float(np.exp(self._limit_height) - self._floor) if self._is_logarithmic else self._sign * self._limit_height
        )

    @property
    def is_worse(self) -> bool:
        return self._level.height > self._limit_height

    @cached_property
    def is_hopeless(self) -> bool:
        """Whether the curve would miss the limit at the baselines' end twice over, even if it kept its pace."""
        first = self._final_stretch_from(self._end)
        expected = self._height(self._baseline_mean(first, self._end))
        margin = max(self._highest_passing(first, self._end) - expected, 0)
        widths = (share * (self.last - self._start) for share in (_FINAL_SHARE, _RECENT_SHARE))
        is_lasting = len(self._excess) >= _LASTING and self._excess[-_LASTING:].min() > margin
        return bool(is_lasting) and all(width and self._projected(width) > expected + 2 * margin for width in widths)

    @cached_property
    def _excess(self) -> Floats:
        """The height above the baselines of each reading that lies within their steps."""
        shared = self._curve.within(self._start, self.last)
        steps = self._curve.step[shared]
        if not len(steps):
            return steps
        expected = np.mean([_at_steps(baseline, steps) for baseline in self._baselines], axis=0)
        return self._heights(self._curve.value[shared]) - self._heights(expected)

    def onset(self) -> int:
        """Returns the index of the reading at which the curves part."""
        excess = self._excess
        start = self._curve.within(self._start, self.last).start
        if len(excess) < 2:
            return min(int(start), len(self._curve.step) - 1)
        final_gap = self._level.height - self._expected
        excess_noise = noise(excess)
        reach = 2 * final_gap + SIGNIFICANT * excess_noise
        excess = excess.clip(-reach, reach)
        halfway = best_split(excess - final_gap / 2)
        # A gap that widens slowly was open long before it reached half its size.
        allowed = self._limit_height - self._expected
        opened = best_split(excess[: halfway + 1] - allowed / 2)
        between = excess[opened:halfway]
        is_real = between.sum() > max(allowed * len(between), SIGNIFICANT * excess_noise * math.sqrt(len(between)))
        return int(start) + (opened if is_real else halfway)

    def _projected(self, width: float) -> float:
        """Returns the curve's height at the baselines' end, at the pace of its last two stretches of this width."""
        now = self._height(self._mean(self._curve, self.last - width, self.last))
        before = self._height(self._mean(self._curve, self.last - width - width, self.last - width))
        return now - max(0, before - now) / width * (self._end - self.last)

    def _final_stretch_from(self, last: float) -> float:
        """Returns the first step of the final stretch: a reading of the sparsest curve, so none of that is guessed."""
        first = last - _FINAL_SHARE * (last - self._start)
        sparsest = min((curve.step[curve.within(first, last)] for curve in (self._curve, *self._baselines)), key=len)
        return float(sparsest[0]) if len(sparsest) else first

    def _heights(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 0) + self._floor) if self._is_logarithmic else self._sign * values

    def _height(self, value: float) -> float:
        return float(self._heights(np.array(value)))

    def _baseline_mean(self, first: float, last: float) -> float:
        return float(np.mean([self._mean(baseline, first, last) for baseline in self._baselines]))

    def _mean(self, curve: Points, first: float, last: float) -> float:
        values = curve.value[curve.within(first, last)]
        if not len(values):
            return float(np.interp((first + last) / 2, curve.step, curve.value))
        # Rewards are often all or nothing, and then the rare ones are what counts.
        if len(values) < _LASTING or self._sign < 0:
            return float(values.mean())
        return float(np.sort(_block_means(values) if len(values) > _BLOCKS else values)[1:-1].mean())

    def _level_of(self, curve: Points, first: float, last: float) -> _Level:
        stretch = curve.within(first, last)
        count = max(1, stretch.stop - stretch.start)
        height = self._height(self._mean(curve, first, last))
        if len(curve.step) < _LEAST_FOR_NOISE:
            unseen = _UNSEEN_NOISE * (1 if self._is_logarithmic else abs(height))
            reading_noise = max(unseen, *(self._noise(other, last, count) for other in (curve, *self._baselines)))
        else:
            reading_noise = self._noise(curve, last, count)
        return _Level(height, reading_noise / math.sqrt(count))

    def _noise(self, curve: Points, last: float, count: int) -> float:
        """Returns the noise of one reading. Blocks show the slow wander that neighbours share, as in a running mean."""
        size = max(2 * count, _LEAST_FOR_NOISE)
        values = curve.value[: max(size, curve.within(last, last).stop)][-size:]
        sigma = _roughness(self._heights(values))
        if len(values) >= 2 * _BLOCKS:
            sigma = max(sigma, _roughness(self._heights(_block_means(values))) * math.sqrt(len(values) / _BLOCKS))
        return sigma * (1 + SIGNIFICANT / len(values))  # the noise of a few readings is itself uncertain

    def _highest_passing(self, first: float, last: float, to_go: float = 0.0) -> float:
        """Returns the greatest height that passes between these steps.

        It is never more than the most lenient baseline would allow by itself, so that adding one cannot blunt the rest.
        """
        levels = [
            (self._level_of(baseline, first, last), opening)
            for baseline, opening in zip(self._baselines, self._openings, strict=True)
        ]
        return min(self._allowed_by(levels, to_go), max(self._allowed_by([level], to_go) for level in levels))

    def _allowed_by(self, baselines: Sequence[tuple[_Level, float]], to_go: float) -> float:
        """Returns the greatest height that baselines with these levels and opening values allow."""
        heights = np.array([level.height for level, _ in baselines])
        count = len(heights)
        centre = float(heights.mean())
        gained = float(np.mean([self._height(opening) for _, opening in baselines])) - centre
        if self._is_logarithmic:
            scale = 1.0
            guessed_spread = SEED_SPREAD_OF_A_LOSS * max(gained, 0) ** 2
            tolerated = math.log1p(self._tolerance)
        else:
            scale = max(abs(centre), abs(gained))
            guessed_spread = SEED_SPREAD_OF_A_GAIN * abs(gained)
            tolerated = self._tolerance * scale
        noise_variance = float(np.mean(np.square([level.error for level, _ in baselines])))
        own_error = min(self._level.error, max(_MOST_OWN_ERROR * scale, _NOISIER * math.sqrt(noise_variance)))
        # The baselines' own spread takes over from the guess as there come to be more of them.
        guessed_variance = np.square(guessed_spread + _SEEDS_AT_FIRST * scale * to_go)
        squares = _WEIGHT_OF_GUESSED_SPREAD * (guessed_variance + noise_variance) + np.square(heights - centre).sum()
        seen_variance = max(0, squares / (_WEIGHT_OF_GUESSED_SPREAD + count - 1) - noise_variance)

        def deviation(seed_variance: float) -> float:
            return math.sqrt(seed_variance + np.square(own_error) + (seed_variance + noise_variance) / count)

        # The tolerance is itself room for another seed, so a wider spread counts only where it needs more than that.
        margin = tolerated + SIGNIFICANT * deviation(min(guessed_variance, seen_variance))
        if seen_variance > guessed_variance:
            margin = max(margin, _BEYOND_THE_SPREAD * deviation(seen_variance))
        return centre + margin


def opening_of(curve: Points) -> float:
    """Returns the level at which a curve starts."""
    return median(curve.value[: math.ceil(_OPENING_SHARE * len(curve.value))])


def _roughness(heights: Floats) -> float:
    """Returns a standard deviation about the trend. Noise bends a curve both ways, a fall that levels off only up."""
    bends = np.diff(heights, 2)
    downwards = math.sqrt(np.square(np.minimum(bends, 0)).sum() / max(1, len(bends)))
    return min(spread(bends), SIGNIFICANT * downwards) / math.sqrt(6)  # a bend has six times a reading's variance


def _block_means(values: Floats) -> Floats:
    edges = np.arange(_BLOCKS + 1) * len(values) // _BLOCKS
    return np.asarray(np.add.reduceat(values, edges[:-1]) / np.diff(edges))


def _moving_mean(values: Floats, size: int) -> Floats:
    """Returns a centred moving mean. The window narrows towards either end, so that a trend is not bent there."""
    indices = np.arange(len(values))
    reach = np.minimum(size // 2, np.minimum(indices, indices[::-1]))
    sums = np.append(0, np.cumsum(values))
    return np.asarray((sums[indices + reach + 1] - sums[indices - reach]) / (2 * reach + 1))


def _at_steps(curve: Points, steps: Floats) -> Floats:
    """Returns a curve's values at these steps. A curve that was logged more often is averaged, so none goes unused."""
    readings_per_step = len(curve.step[curve.within(steps[0], steps[-1])]) // len(steps)
    values = _moving_mean(curve.value, readings_per_step) if readings_per_step > 1 else curve.value
    return np.asarray(np.interp(steps, curve.step, values))
