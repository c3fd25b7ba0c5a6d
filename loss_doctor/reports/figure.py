"""Labelled curves on one pair of axes, which the terminal, Markdown and HTML each draw in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.reports.traces import Scale, Trace, thin

_BUCKETS_FOR_A_SCALE = 200  # their extremes stand for the readings when a scale is chosen


class Line(NamedTuple):
    """Each point is a reading at its own step, unless `is_mean`. Lines of one label are pieces of one curve."""

    label: str  # already masked
    x: Floats  # ascending
    value: Floats
    muted: bool = False  # grey, and behind the others
    is_mean: bool = False
    # The steps and epochs that the log gives, where the x axis counts something else.
    step: Floats | None = None
    epoch: Floats | None = None

    @property
    def name(self) -> str:
        return f"{self.label} (mean)" if self.is_mean else self.label

    def select(self, which: Ints | Mask | slice) -> Line:
        step, epoch = (None if labels is None else labels[which] for labels in (self.step, self.epoch))
        return self._replace(x=self.x[which], value=self.value[which], step=step, epoch=epoch)

    def within(self, first: float, last: float) -> Line:
        return self.select(slice(np.searchsorted(self.x, first), np.searchsorted(self.x, last, "right")))


class Limit(NamedTuple):
    """The worst mean that passes against a baseline, over the stretch that was compared."""

    first: float
    last: float
    value: float


class Figure(NamedTuple):
    lines: Sequence[Line]  # the first is drawn on top
    x_name: str
    y_name: str = "loss"  # our own word, never the log's
    higher_is_better: bool = False  # as of a reward: the scale is then linear, and a stretch's peak says little
    onsets: Sequence[float] = ()  # positions on the x axis
    restarts: Sequence[float] = ()  # the steps that the run went back to
    limit: Limit | None = None
    bounds: tuple[float, float] | None = None  # of the scale; a curve that passes them leaves the plot
    needs_legend: bool = False  # even for one line, which would pass for the run's main series

    @property
    def span(self) -> tuple[float, float]:
        lines = [line for line in self.lines if len(line.x)]
        if not lines:
            return 0, 0
        return min(float(line.x[0]) for line in lines), max(float(line.x[-1]) for line in lines)

    @property
    def is_drawable(self) -> bool:
        return self.span[0] < self.span[1] and any(np.isfinite(line.value).any() for line in self.lines)

    def traces(self, buckets: int) -> list[Trace]:
        span = self.span
        return [thin(line.x, line.value, buckets, span) for line in self.lines]

    def scale(self) -> Scale:
        values = [side for trace in self.traces(_BUCKETS_FOR_A_SCALE) for side in (trace.low, trace.high)]
        limits = [self.limit.value] if self.limit else []
        shown = np.concatenate([*values, limits])
        return Scale.fitting(shown.clip(*self.bounds) if self.bounds else shown, linear=self.higher_is_better)

    def within(self, first: float, last: float) -> Figure:
        onsets = [x for x in self.onsets if first <= x <= last]
        restarts = [x for x in self.restarts if first <= x <= last]
        return self._replace(lines=[line.within(first, last) for line in self.lines], onsets=onsets, restarts=restarts)

    def with_limit_as_line(self) -> Figure:
        """Returns the figure with its limit as one more line, for drawings that have nothing but lines."""
        if self.limit is None:
            return self
        ends = np.array([self.limit.first, self.limit.last], np.float64).clip(*self.span)
        return self._replace(lines=[*self.lines, Line("limit for the mean", ends, np.full(2, self.limit.value))])

    def colours(self, available: int) -> list[int | None]:
        """Returns each line's index in a palette, or None for grey. Colours repeat when they run out."""
        labels = dict.fromkeys(line.label for line in self.lines if not line.muted)
        indices = {label: index % available for index, label in enumerate(labels)}
        return [None if line.muted else indices[line.label] for line in self.lines]

    def legend(self, available: int) -> list[tuple[int | None, str]]:
        """Returns the colour and the name of each curve that has a point to draw."""
        drawn = zip(self.colours(available), self.lines, strict=True)
        return list(dict.fromkeys((colour, line.name) for colour, line in drawn if len(line.x)))
