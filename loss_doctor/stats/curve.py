"""A loss curve's trend and noise."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import MEDIAN_PENALTY, block_medians, median, noise, rolling_median, spread

# The trend's window is this share of the run: noise averages out, and a fault that matters fills a few.
_WINDOWS_A_RUN = 50
_BLOCKS_A_WINDOW = 5
_LARGEST = 1e150  # squares and differences of these stay finite
_MOST_ZEROS = 0.25
_SIGNIFICANT = 3.0
_SMALL_SAMPLE = 8  # with this few readings, noise could well be twice what it seems


class Curve:
    """Finite readings. `height` is their logarithm where the loss is positive, since its noise scales with it."""

    def __init__(self, values: Floats) -> None:
        lowest, highest = float(values.min()), float(values.max())
        self.values = values if max(-lowest, highest) < _LARGEST else values.clip(-_LARGEST, _LARGEST)
        self.positive = lowest > 0 or (lowest == 0 and (values == 0).mean() < _MOST_ZEROS)
        window = max(3, len(values) // _WINDOWS_A_RUN) if len(values) >= 8 else 1
        self.block = max(1, window // _BLOCKS_A_WINDOW)
        self.window = window // self.block * self.block

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def height(self) -> Floats:
        if not self.positive:
            return self.values
        floor = self.values[self.values > 0].min() if self.values.min() == 0 else None
        return np.log(self.values if floor is None else np.maximum(self.values, floor))

    def value_of(self, height: float) -> float:
        return math.exp(min(height, 700)) if self.positive else height

    @cached_property
    def trend(self) -> Floats:
        """Entry i is the median height of the window that starts at reading `i * block`."""
        return rolling_median(block_medians(self.height, self.block), self.window // self.block)

    @cached_property
    def noise(self) -> float:
        return noise(self.height) * (1 + _SMALL_SAMPLE / len(self))

    @cached_property
    def trend_error(self) -> float:
        """How far the trend strays by chance. Smoothed losses stray much further than their noise suggests."""
        disjoint = self.trend[:: self.window // self.block]
        wander = spread(np.diff(disjoint, 2)) / math.sqrt(6) if len(disjoint) >= 10 else 0.0
        # As a loss nears zero, its relative noise grows.
        scatter = max(self.noise, noise(self.height[-len(self) // 3 :]) if len(self) >= 150 else 0)
        return max(MEDIAN_PENALTY * scatter / math.sqrt(self.window), wander)

    @cached_property
    def start(self) -> float:
        """The level that training began at."""
        return self.value_of(max(float(self.trend[0]), median(self.height[:3]), self.height[0] - 3 * self.noise))

    @cached_property
    def learned(self) -> float:
        """The largest fall from the start that noise cannot explain, as a share of the start."""
        quarter = max(1, len(self) // 4)
        later = block_medians(self.height[-3 * quarter :], quarter) if len(self) >= 4 else self.height[-1:]
        lowest, best, count = float(later.min()), 0.0, 1
        while True:
            opening = median(self.height[:count])
            error = MEDIAN_PENALTY * self.noise * math.sqrt(1 / count + 1 / quarter)
            if opening - lowest > _SIGNIFICANT * error:
                top, bottom = self.value_of(opening), self.value_of(lowest)
                best = max(best, (top - bottom) / max(abs(top), abs(bottom)))
            if count == quarter:
                return best
            count = min(3 * count, quarter)

    @cached_property
    def smallest_visible_fall(self) -> float:
        """The share by which the loss would have to fall for `learned` to see it."""
        error = _SIGNIFICANT * MEDIAN_PENALTY * self.noise * math.sqrt(2 / max(1, len(self) // 4))
        return error if self.positive else error / (abs(median(self.values)) or math.ulp(1))
