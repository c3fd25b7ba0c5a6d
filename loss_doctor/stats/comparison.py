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

_FINAL_SHARE = 0.25  # of the shared steps
_OPENING_SHARE = 0.02  # of the readings: enough that a wild first few are not taken for the start
_BLOCKS = 10  # of a stretch. The highest and lowest are left out of a loss, so that one spike is not a regression
_LASTING = 3  # readings; fewer may be one bad evaluation
_LEAST_FOR_NOISE = 8  # readings
_UNSEEN_NOISE = 0.01  # of the level: the least that is assumed of fewer
_NEGLIGIBLE = 1e-5  # of the opening loss: what is left below this is as good as zero
# What one baseline cannot show: how far seeds end apart, as a standard deviation. For a loss it grows with the square
# of the e-folds fallen, from 0.5% after a fourfold fall to 12% after a thousandfold one.
SEEDS_OF_A_LOSS = 0.0025
SEEDS_OF_A_GAIN = 0.035  # for a reward, or a loss that is not positive, as a share of what was gained
_SEEDS_AT_FIRST = 0.015  # of the level, on top: seeds differ more on the way than at the end
_WEIGHT_OF_THAT_GUESS = 2  # in baselines
_BEYOND_THE_SPREAD = 4.0  # standard deviations: more than is usual, since a few baselines give only a rough one
# A run that swings wildly must not widen its own limit: past a share of its level, and so many times the baselines'.
_MOST_OWN_ERROR, _NOISIER = 0.05, 2.0
_SLOW_START = 0.3  # of its steps so far, by which a seed may lag at first. This shrinks to nothing at the end
_RECENT_SHARE = 1 / 16  # short enough to show a run that has only just left a plateau


class _Level(NamedTuple):
    height: float
    error: float  # from noise alone


class Gap:
    """Works in heights, where more is worse: logarithms of a positive loss, and else the values themselves."""

    def __init__(
        self, ours: Points, theirs: Sequence[Points], tolerance: float, rising: bool = False, opening: float = 0.0
    ) -> None:
        """All curves share some steps. `opening` is the untrained model's level, which a first evaluation is past."""
        self._ours, self._theirs, self._tolerance, self._sign = ours, theirs, tolerance, -1 if rising else 1
        self._is_logarithmic = not rising and all(one.value.min() >= 0 for one in theirs)
        openings = [opening_of(one) for one in theirs]
        self._openings = [max(one, opening) for one in openings] if self._is_logarithmic else openings
        rounding = max(resolution(one.value) for one in (ours, *theirs))
        self._floor = max(rounding, _NEGLIGIBLE * max(self._openings), np.finfo(float).tiny)
        self._start = max(float(one.step[0]) for one in (ours, *theirs))
        self._end = min(float(one.step[-1]) for one in theirs)
        self.last = min(float(ours.step[-1]), self._end)
        self.first = self._final_stretch_from(self.last)
        origin = min(float(one.step[0]) for one in theirs)
        self.covered = (self.last - origin) / (self._end - origin) if self._end > origin else 1.0

        self.value = self._mean(ours, self.first, self.last)
        self.baseline = float(np.mean([self._mean(one, self.first, self.last) for one in theirs]))
        self._level, self._expected = self._level_of(ours, self.first, self.last), self._height(self.baseline)
        to_go = 1 - self.covered
        self._highest = max(
            self._highest_passing(max(self._start, self.first - lag), max(self._start, self.last - lag), to_go)
            for lag in {0, _SLOW_START * to_go * (self.last - origin)}
        )

    @property
    def limit(self) -> float:
        return float(np.exp(self._highest) - self._floor) if self._is_logarithmic else self._sign * self._highest

    @property
    def is_worse(self) -> bool:
        return self._level.height > self._highest

    @cached_property
    def is_hopeless(self) -> bool:
        """Whether it would miss the limit at the baselines' end twice over, even if it kept its pace until then."""
        first = self._final_stretch_from(self._end)
        expected = self._height(float(np.mean([self._mean(one, first, self._end) for one in self._theirs])))
        margin = max(self._highest_passing(first, self._end) - expected, 0)
        widths = (share * (self.last - self._start) for share in (_FINAL_SHARE, _RECENT_SHARE))
        is_lasting = len(self._excess) >= _LASTING and self._excess[-_LASTING:].min() > margin
        return bool(is_lasting) and all(width and self._projected(width) > expected + 2 * margin for width in widths)

    @cached_property
    def _excess(self) -> Floats:
        """Of each reading within the baselines' steps."""
        shared = self._ours.within(self._start, self.last)
        if not len(steps := self._ours.step[shared]):
            return steps
        expected = np.mean([_at_steps(one, steps) for one in self._theirs], axis=0)
        return self._heights(self._ours.value[shared]) - self._heights(expected)

    def onset(self) -> int:
        """The reading at which the curves part."""
        excess, start = self._excess, self._ours.within(self._start, self.last).start
        if len(excess) < 2:
            return min(int(start), len(self._ours.step) - 1)
        final, scatter = self._level.height - self._expected, noise(excess)
        reach = 2 * final + SIGNIFICANT * scatter
        excess = excess.clip(-reach, reach)
        halfway = best_split(excess - final / 2)
        # A gap that widens slowly was open long before it reached half its size.
        allowed = self._highest - self._expected
        opened = best_split(excess[: halfway + 1] - allowed / 2)
        between = excess[opened:halfway]
        is_real = between.sum() > max(allowed * len(between), SIGNIFICANT * scatter * math.sqrt(len(between)))
        return int(start) + (opened if is_real else halfway)

    def _projected(self, width: float) -> float:
        """Its height at the baselines' end, at the pace of its last two stretches of this width."""
        now, before = (self._height(self._mean(self._ours, end - width, end)) for end in (self.last, self.last - width))
        return now - max(0, before - now) / width * (self._end - self.last)

    def _final_stretch_from(self, last: float) -> float:
        """It begins at a reading of the curve that has the fewest, so that none of that curve is guessed."""
        first = last - _FINAL_SHARE * (last - self._start)
        sparsest = min((one.step[one.within(first, last)] for one in (self._ours, *self._theirs)), key=len)
        return float(sparsest[0]) if len(sparsest) else first

    def _heights(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 0) + self._floor) if self._is_logarithmic else self._sign * values

    def _height(self, value: float) -> float:
        return float(self._heights(np.array(value)))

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
        count, height = max(1, stretch.stop - stretch.start), self._height(self._mean(curve, first, last))
        if len(curve.step) < _LEAST_FOR_NOISE:  # too few to show their own noise
            unseen = _UNSEEN_NOISE * (1 if self._is_logarithmic else abs(height))
            scatter = max(unseen, *(self._scatter(one, last, count) for one in (curve, *self._theirs)))
        else:
            scatter = self._scatter(curve, last, count)
        return _Level(height, scatter / math.sqrt(count))

    def _scatter(self, curve: Points, last: float, count: int) -> float:
        """Of one reading. Blocks of readings show the slow wander that neighbours share, as in a running mean."""
        size = max(2 * count, _LEAST_FOR_NOISE)
        values = curve.value[: max(size, curve.within(last, last).stop)][-size:]
        scatter = _roughness(self._heights(values))
        if len(values) >= 2 * _BLOCKS:
            scatter = max(scatter, _roughness(self._heights(_block_means(values))) * math.sqrt(len(values) / _BLOCKS))
        return scatter * (1 + SIGNIFICANT / len(values))  # the scatter of a few readings is itself uncertain

    def _highest_passing(self, first: float, last: float, to_go: float = 0.0) -> float:
        """Never more than the most lenient baseline would allow by itself, so that adding one cannot blunt the rest."""
        levels = [
            (self._level_of(one, first, last), opening)
            for one, opening in zip(self._theirs, self._openings, strict=True)
        ]
        return min(self._allowed_by(levels, to_go), max(self._allowed_by([one], to_go) for one in levels))

    def _allowed_by(self, baselines: Sequence[tuple[_Level, float]], to_go: float) -> float:
        heights = np.array([level.height for level, _ in baselines])
        count, centre = len(heights), float(heights.mean())
        gained = float(np.mean([self._height(opening) for _, opening in baselines])) - centre
        if self._is_logarithmic:
            size, guess, tolerated = 1.0, SEEDS_OF_A_LOSS * max(gained, 0) ** 2, math.log1p(self._tolerance)
        else:
            size = max(abs(centre), abs(gained))
            guess, tolerated = SEEDS_OF_A_GAIN * abs(gained), self._tolerance * size
        of_noise = float(np.mean(np.square([level.error for level, _ in baselines])))
        own_error = min(self._level.error, max(_MOST_OWN_ERROR * size, _NOISIER * math.sqrt(of_noise)))
        # The baselines' own spread takes over from the guess as there come to be more of them.
        guessed = np.square(guess + _SEEDS_AT_FIRST * size * to_go)
        squares = _WEIGHT_OF_THAT_GUESS * (guessed + of_noise) + np.square(heights - centre).sum()
        seen = max(0, squares / (_WEIGHT_OF_THAT_GUESS + count - 1) - of_noise)

        def deviation(of_seeds: float) -> float:
            return math.sqrt(of_seeds + np.square(own_error) + (of_seeds + of_noise) / count)

        # The tolerance is itself room for another seed, so a wider spread counts only where it needs more than that.
        margin = tolerated + SIGNIFICANT * deviation(min(guessed, seen))
        return centre + max(margin, _BEYOND_THE_SPREAD * deviation(seen) * (seen > guessed))


def opening_of(curve: Points) -> float:
    return median(curve.value[: math.ceil(_OPENING_SHARE * len(curve.value))])


def _roughness(heights: Floats) -> float:
    """A standard deviation about the trend. Noise bends a curve both ways; a fall that levels off bends it only up."""
    bends = np.diff(heights, 2)
    downwards = math.sqrt(np.square(np.minimum(bends, 0)).sum() / max(1, len(bends)))
    return min(spread(bends), SIGNIFICANT * downwards) / math.sqrt(6)  # a bend has six times a reading's variance


def _block_means(values: Floats) -> Floats:
    edges = np.arange(_BLOCKS + 1) * len(values) // _BLOCKS
    return np.asarray(np.add.reduceat(values, edges[:-1]) / np.diff(edges))


def _moving_mean(values: Floats, size: int) -> Floats:
    """Centred. The window narrows towards either end, so that a trend is not bent there."""
    places = np.arange(len(values))
    reach = np.minimum(size // 2, np.minimum(places, places[::-1]))
    sums = np.append(0, np.cumsum(values))
    return np.asarray((sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1))


def _at_steps(curve: Points, steps: Floats) -> Floats:
    """A curve that was logged more often is averaged around each step, so that none of it goes unused."""
    crowding = len(curve.step[curve.within(steps[0], steps[-1])]) // len(steps)
    return np.asarray(
        np.interp(steps, curve.step, _moving_mean(curve.value, crowding) if crowding > 1 else curve.value)
    )
