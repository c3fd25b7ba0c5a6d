"""Labelled curves on one pair of axes, which the terminal, Markdown and HTML each draw in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.reports.traces import Scale, Trace, thin

_BUCKETS_FOR_A_SCALE = 200


class Line(NamedTuple):
    label: str  # already masked
    x: Floats  # ascending
    value: Floats
    muted: bool = False  # grey, and behind the others; muted lines of one label share their entry in a legend


class Figure(NamedTuple):
    lines: Sequence[Line]  # the first is drawn on top, and only its NaNs are marked
    x_name: str
    y_name: str = "loss"  # our own word, never the log's
    rising: bool = False  # more is better, as of a reward: the scale is linear, and a stretch's peak says little
    onsets: Sequence[float] = ()  # places on the x axis

    @property
    def span(self) -> tuple[float, float]:
        lines = [line for line in self.lines if len(line.x)]
        return (min(float(line.x[0]) for line in lines), max(float(line.x[-1]) for line in lines)) if lines else (0, 0)

    @property
    def is_drawable(self) -> bool:
        return self.span[0] < self.span[1] and any(np.isfinite(line.value).any() for line in self.lines)

    def traces(self, buckets: int) -> list[Trace]:
        span = self.span
        return [thin(line.x, line.value, buckets, span) for line in self.lines]

    def scale(self) -> Scale:
        return Scale.fitting(*self.traces(_BUCKETS_FOR_A_SCALE), linear=self.rising)

    def within(self, first: float, last: float) -> Figure:
        parts = (slice(np.searchsorted(line.x, first), np.searchsorted(line.x, last, "right")) for line in self.lines)
        lines = [
            line._replace(x=line.x[part], value=line.value[part]) for line, part in zip(self.lines, parts, strict=True)
        ]
        return self._replace(lines=lines, onsets=[x for x in self.onsets if first <= x <= last])

    def colours(self, available: int) -> list[int | None]:
        """Each line's place in a palette, or None for grey. Colours go round when they run out."""
        places = np.cumsum([not line.muted for line in self.lines]).tolist()
        return [None if line.muted else (place - 1) % available for line, place in zip(self.lines, places, strict=True)]

    def legend(self, available: int) -> list[tuple[int | None, str]]:
        """Colours and their labels. A lone line needs none."""
        entries = zip(self.colours(available), (line.label for line in self.lines), strict=True)
        return list(dict.fromkeys(entries)) if len(self.lines) > 1 else []
