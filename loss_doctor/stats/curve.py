"""A series as a floor that falls and may rise again, with peaks standing on it."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import ENOUGH, MEDIAN_PENALTY, SIGNIFICANT, best_split, median, sample, spread
from loss_doctor.stats.segmentation import Segmentation

LARGEST = 1e150  # squares and differences of these stay finite
# The lowest of many levels is lucky, so a rise over it needs more standard errors than one planned comparison.
_SURE = 5.0
# A rise is under way once it has come this share of the way. One that comes so far in a few readings is abrupt.
_UNDER_WAY = 0.25
_FAR_APART = math.log(4)  # a few noisy readings can fall in order by chance, but not so far apart
_FOOT_OF_A_STEP = 0.1  # of its height
# Readings whose median shrugs off two outliers, and still shows a sudden change.
FEW = 5


class Rise(NamedTuple):
    """The floor left its lowest level and did not return. Levels are in the series' own units."""

    onset: int
    length: int  # readings from the onset to the end
    best: float
    before: float  # the level just before the onset
    end: float
    abrupt: bool
    sigmas: float  # its size in units of the noise of single readings


class Curve:
    """Finite readings. `height` is their logarithm, since noise scales with the level, or a signed one if need be."""

    def __init__(self, values: Floats) -> None:
        lowest, highest = float(values.min()), float(values.max())
        self.values = values if max(-lowest, highest) < LARGEST else values.clip(-LARGEST, LARGEST)
        self.quarter = max(1, len(values) // 4)
        self.positive = lowest > 0 or (lowest == 0 and median(values) > 0)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _unit(self) -> float:
        """What stands in for zero on a log scale, or the size at which a signed one turns from linear to log."""
        sizes = np.abs(self.values[self.values != 0])
        return max(float(sizes.min()) if self.positive else median(sample(sizes)), 1 / LARGEST) if len(sizes) else 1.0

    @cached_property
    def height(self) -> Floats:
        if not self.positive:
            return np.arcsinh(self.values / self._unit)
        return np.log(self.values if self.values.all() else np.maximum(self.values, self._unit))

    def value_of(self, height: float) -> float:
        return float(np.exp(height) if self.positive else self._unit * np.sinh(height))

    @cached_property
    def fit(self) -> Segmentation:
        return Segmentation(self.height)

    @cached_property
    def floor(self) -> Floats:
        """The fit of each bin with every hump cut off: it only falls, and from its lowest point only rises."""
        level = self.fit.level
        return np.maximum(np.minimum.accumulate(level), np.minimum.accumulate(level[::-1])[::-1])

    @property
    def start(self) -> float:
        """The level that training began at."""
        return self.value_of(self.fit.level[0])

    def level_at(self, reading: int) -> float:
        return self.value_of(self.fit.level[self.fit.bin_of(reading)])

    @cached_property
    def _best_bin(self) -> int:
        """Where the level is most surely low."""
        return int((self.fit.level + _SURE * self.fit.error).argmin())

    @cached_property
    def learned(self) -> float:
        """The fall from the opening readings to the best quarter, less what noise could explain, as a share."""
        fit, quarter = self.fit, self.quarter
        quarters = self.height[len(self) % quarter :].reshape(-1, quarter)
        bottom = min(median(sample(part)) for part in quarters)
        # A run may do its learning in its first reading or over its whole length, so openings of each size are tried.
        counts = np.append(2 ** np.arange((quarter - 1).bit_length()), quarter)
        openings = np.array([fit.level[0], *(median(sample(self.height[:count])) for count in counts)])
        errors = np.append(fit.error[0], MEDIAN_PENALTY * fit.noise[0] * np.sqrt(1 / counts + 1 / quarter))
        top, bottom = self.value_of((openings - SIGNIFICANT * errors).max()), self.value_of(bottom)
        return max(top - bottom, 0) / (max(abs(top), abs(bottom)) or 1)

    @cached_property
    def smallest_visible_fall(self) -> float:
        """The share by which the level would have to fall over the run for `learned` to see it."""
        return SIGNIFICANT * MEDIAN_PENALTY * median(self.fit.noise) * math.sqrt(2 / self.quarter)

    @cached_property
    def is_smoothed(self) -> bool:
        """Whether neighbouring readings share their noise, as those of a moving average do."""
        late = self.height[self.quarter :][-ENOUGH:]  # the bend of the opening descent would look the same
        return spread(late[FEW:] - late[:-FEW]) > math.sqrt(2) * spread(np.diff(late))

    @cached_property
    def rise(self) -> Rise | None:
        fit, floor = self.fit, self.floor
        best, end = float(fit.level[self._best_bin]), float(fit.level[-1])
        if end - best <= _SURE * math.hypot(fit.error[self._best_bin], fit.error[-1]):
            return self._break_away() if fit.sizes.max() == 1 else None
        steps = np.diff(floor)
        # One step that makes most of the rise dates it, whatever drift came first.
        if steps.max() > (end - best) / 2:
            last_low = steps.argmax()
        else:
            last_low = np.flatnonzero(floor <= best + _UNDER_WAY * (end - best))[-1]
        onset, before, abrupt = self._departure(int(last_low) + 1, end - best)
        sigmas = float((end - best) / fit.noise[self._best_bin])
        best, before, end = map(self.value_of, (best, before, end))
        return Rise(onset, len(self) - onset, best, before, end, abrupt, sigmas)

    def _break_away(self) -> Rise | None:
        """In a short series a blow-up is most of what passes for noise. So go by order: all after it top all before."""
        values, height = self.values, self.height
        highest, lowest = np.maximum.accumulate(height), np.minimum.accumulate(height[::-1])[::-1]
        for onset in range(2, len(self) - 2):
            if (
                lowest[onset] > highest[onset - 1]
                and median(height[onset:]) - height[onset - 2 : onset].mean() > _FAR_APART
            ):
                best, before, end = float(values[:onset].min()), float(values[onset - 1]), float(values[-1])
                return Rise(onset, len(self) - onset, best, before, end, abrupt=True, sigmas=math.inf)
        return None

    def _departure(self, under_way: int, rise: float) -> tuple[int, float, bool]:
        """The onset of the piece that holds this bin, the level before it, and whether it came at once."""
        fit = self.fit
        first = max(cut for cut in (1, *fit.cuts) if cut <= under_way)
        low, high = max(first - FEW, 0), min(under_way + FEW, len(fit.level))
        lowest = np.minimum.accumulate(fit.level[np.minimum(np.arange(low, high), first - 1)])
        start, noise, before = int(fit.edges[low]), float(fit.noise[low]), float(lowest[-1])
        excess = self.height[start : fit.edges[high]] - np.repeat(lowest, fit.sizes[low:high])
        lift = median(fit.level[under_way:high]) - before
        onset = _crossing(excess, lift / 2)
        jump = median(excess[onset : onset + FEW]) - median(excess[max(0, onset - FEW) : onset])
        abrupt = jump > max(_UNDER_WAY * rise, min(lift, rise) / 2)
        # A step may take a few readings to complete, and a ramp is under way long before one reading could show it.
        bar = max(SIGNIFICANT * noise, _FOOT_OF_A_STEP * lift) if abrupt else noise + SIGNIFICANT * fit.error[first - 1]
        onset = _crossing(excess, min(bar, lift / 2))
        return start + onset, before, abrupt


def _crossing(excess: Floats, bar: float) -> int:
    """The reading from which most lie above the bar."""
    return max(1, best_split(np.sign(excess - bar)))
