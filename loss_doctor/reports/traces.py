"""Curves thinned for plotting. Each bucket keeps its extremes, so a spike of one step survives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.model.results import Finding
from loss_doctor.model.run import Role, Run, Series, TrainingKind

_LOG_SCALE_RATIO = 20.0
_LARGEST = 1e300


class Trace(NamedTuple):
    """The buckets that hold a reading. Where none is finite, the values are NaN."""

    bucket: np.typing.NDArray[np.int64]
    x: Floats
    low: Floats
    high: Floats
    mean: Floats
    broken: Mask  # holds a NaN or an infinity


def leading_reward(run: Run) -> Series | None:
    """The reward of an RL run, whose loss says little."""
    return run.first(Role.REWARD) if run.kind is TrainingKind.REINFORCEMENT else None


def leading(run: Run) -> Series | None:
    """The series that is plotted first. A reward with no curve to draw gives way to the loss."""
    reward = leading_reward(run)
    return reward if reward and (run.loss is None or np.isfinite(reward.value).sum() > 1) else run.leading


def onset_of(finding: Finding, run: Run) -> int | None:
    """Its place among the readings of the leading series."""
    if finding.traits.stands_alone and not finding.traits.has_onset:  # it is about the log, not about the curve
        return None
    return _reading(run, finding.series, finding.index, finding.step, finding.line)


def recovery_of(finding: Finding, run: Run) -> int | None:
    return _reading(run, finding.series, finding.recovered_index, finding.recovered_step, None)


def _reading(run: Run, name: str | None, index: int | None, step: float | None, line: int | None) -> int | None:
    series = leading(run)
    if series is None or series is run.loss:
        return index
    near = None
    if run.loss and index is not None:
        near = int(series.latest_at(run.loss.row[index : index + 1])[0])
    elif line is not None and run.origin.line is not None:
        near = int(series.latest_at(np.searchsorted(run.origin.line, [line], side="right") - 1)[0])
    # The loss may count its steps in another unit than the reward.
    same_unit = run.loss is None or name == series.name
    if step is None or series.step is None or not same_unit or not np.isfinite(series.step).any():
        return near
    # Steps can recur, after a restart or in each epoch. Then the place in the log decides.
    distance = np.abs(series.step - step)
    closest = np.flatnonzero(distance == np.nanmin(distance))
    return int(closest[np.abs(closest - (near or 0)).argmin()])


class Axis(NamedTuple):
    name: str
    positions: Floats  # of the leading series' readings, ascending

    @classmethod
    def of(cls, run: Run) -> Axis:
        """Steps, unless they go back or stand still: then the order of the log."""
        series = leading(run)
        assert series is not None
        # In a run with no loss, a series has only its own steps.
        steps = series.step if run.loss is None and series.step is not None else series.axis
        if series.step is None or len(run.restarts) or steps[0] == steps[-1] or not (steps[1:] >= steps[:-1]).all():
            return cls("reading", np.arange(1.0, len(series) + 1))
        return cls(series.unit if series.epoch is None else "step, counted across epochs", steps)

    def place(self, series: Series, run: Run) -> Floats:
        """Where another series of the run lies on this axis."""
        if series is (lead := leading(run)):
            return self.positions
        if self.name != "reading" and series.progress is not None:
            return np.maximum.accumulate(np.nan_to_num(series.progress))
        assert lead is not None
        return self.positions[lead.latest_at(series.row)]


def thin(x: Floats, values: Floats, buckets: int, span: tuple[float, float] | None = None) -> Trace:
    """`x` ascends. The buckets are equally wide over `span`."""
    first, last = span or (float(x[0]), float(x[-1]))
    edges = first + (last - first) * (np.arange(1, buckets) - 0.5) / (buckets - 1)
    starts = np.concatenate(([0], np.searchsorted(x, edges, side="right")))
    filled = np.flatnonzero(np.diff(starts, append=len(x)))
    starts = starts[filled]
    finite = np.isfinite(values)
    masked = np.where(finite, values.clip(-_LARGEST, _LARGEST), np.nan)
    counts = np.add.reduceat(finite, starts)
    with np.errstate(all="ignore"):
        mean = np.add.reduceat(np.nan_to_num(masked), starts) / counts
    broken = counts < np.diff(starts, append=len(x))
    return Trace(filled, x[starts], np.fmin.reduceat(masked, starts), np.fmax.reduceat(masked, starts), mean, broken)


class Scale(NamedTuple):
    """A vertical scale: logarithmic where the values span more than a linear one could show."""

    low: float
    high: float
    unit: float | None = None  # linear within this distance of zero, and logarithmic beyond

    @classmethod
    def fitting(cls, *traces: Trace, linear: bool = False) -> Scale:
        values = np.concatenate([side for trace in traces for side in (trace.low, trace.high)])
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0.0, 1.0)
        low, high = float(values.min()), float(values.max())
        if low == high:
            return cls(low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1))
        sizes = np.abs(values[values != 0])
        unit = float(sizes.min() / 10 if low > 0 else np.quantile(sizes, 0.25))
        wide = not linear and sizes.max() / _LOG_SCALE_RATIO > (low if low > 0 else unit)
        return cls(low, high, max(unit, float(sizes.max()) * 1e-300, 1e-300) if wide else None)

    def _warp(self, values: Floats | float) -> Floats:
        return np.asarray(values) if self.unit is None else np.arcsinh(np.asarray(values) / self.unit)

    def share(self, values: Floats) -> Floats:
        """0 at the bottom, 1 at the top."""
        bottom, top = self._warp(self.low), self._warp(self.high)
        return np.asarray((self._warp(values) - bottom) / ((top - bottom) or 1))

    def value_at(self, share: float) -> float:
        if share in (0, 1):
            return self.high if share else self.low
        warped = float(self._warp(self.low) * (1 - share) + self._warp(self.high) * share)
        return warped if self.unit is None else float(np.sinh(warped) * self.unit)
