"""What the plots of one run show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Comparison, Diagnosis, Points
from loss_doctor.model.run import Series
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.traces import Axis, leading
from loss_doctor.stats.pairing import steps_of
from loss_doctor.stats.robust import LARGEST

_LEAST_CONTEXT = 40  # readings on either side of an onset
_MOST_BASELINES = 5
_SMOOTHED_SHARE = 1 / 12  # of the readings
_SMOOTH_POINTS = 90
_LEAST_TO_SMOOTH, _LEAST_TO_CROP = 24, 8  # readings
_FIRST_FALL = 0.1  # of the steps; a scale that held them would hide the gap between two runs


def main_figure(diagnosis: Diagnosis, onsets: Sequence[int], close_up: bool = False) -> Figure:
    """The loss, or an RL run's reward. `onsets` are places among its readings, and a close-up is of the first."""
    run = diagnosis._run
    if (series := leading(run)) is None:
        return Figure([], "")
    axis, quantity = Axis.of(run), "loss" if series is run.loss else series.role.value
    x = axis.positions
    behind = (line._replace(label="baseline") for line in baselines_behind(series, x, diagnosis))
    lines = [Line(masked(series.name), x, series.value), *behind]
    figure = Figure(lines, axis.name, quantity, series.higher_is_better, x[list(onsets)].tolist())
    if not (close_up and onsets):
        return figure
    reach = max(_LEAST_CONTEXT, len(series) // 20)
    return figure.within(x[max(0, onsets[0] - reach)], x[min(len(x), onsets[0] + 2 * reach) - 1])


def baselines_behind(series: Series, x: Floats, diagnosis: Diagnosis) -> list[Line]:
    """Looked up at each reading's step, since after a restart `x` counts readings."""
    compared = (one for one in diagnosis.comparison if one.series == masked(series.name))
    steps, lines = steps_of(series), []
    for curve in next((one._curves[1 : 1 + _MOST_BASELINES] for one in compared), ()):
        shared = (steps >= curve.step[0]) & (steps <= curve.step[-1])
        values = np.interp(steps[shared], *_smoothed(curve))
        lines.append(Line(f"baseline {masked(curve.run)}", x[shared], values, muted=True))
    return lines


def comparison_figure(comparison: Comparison, diagnosis: Diagnosis) -> Figure:
    """One series and its baselines, smoothed alike."""
    ours, *theirs = comparison._curves[: 1 + _MOST_BASELINES]
    label = comparison.series + ", smoothed" * (len(ours.step) >= _LEAST_TO_SMOOTH)
    lines = [Line(label, *_smoothed(ours))]
    lines += [Line("baseline", *_smoothed(curve), muted=True) for curve in theirs]
    # Where steps start again each epoch, a finding's own is no place on this axis.
    found = (one for one in diagnosis.findings if one.rule == "regression" and one.epoch is None)
    onsets = [one.step for one in found if one.step is not None and masked(one.series or "") == comparison.series]
    first, last = max(curve.step[0] for curve in (ours, *theirs)), min(curve.step[-1] for curve in (ours, *theirs))
    lead_up = _FIRST_FALL * (last - first)
    later = ours.step[ours.within(min([first + lead_up, *(onset - lead_up for onset in onsets)]), last)]
    start = max(first, later[0]) if len(later) >= _LEAST_TO_CROP else first
    rising = comparison.higher_is_better
    figure = Figure(lines, comparison.unit, "reward" if rising else "loss", rising, onsets)
    return figure._replace(lines=[_cropped(line, start, last) for line in lines])


def _smoothed(curve: Points) -> tuple[Floats, Floats]:
    """Steps and means around them. The window opens gradually, so that the first fall is not bent."""
    count = len(curve.value)
    if count < _LEAST_TO_SMOOTH:
        return curve.step, curve.value
    places = np.linspace(0, count - 1, min(count, _SMOOTH_POINTS)).astype(int).tolist()
    reaches = (min(place, int(_SMOOTHED_SHARE * count / 2)) for place in places)
    values = curve.value.clip(-LARGEST, LARGEST)
    means = [values[place - reach : place + reach + 1].mean() for place, reach in zip(places, reaches, strict=True)]
    return curve.step[places], np.array(means)


def _cropped(line: Line, first: float, last: float) -> Line:
    """It reaches both edges, so that curves logged at different steps begin and end together."""
    x = np.concatenate(([first], line.x[(line.x > first) & (line.x < last)], [last]))
    return line._replace(x=x, value=np.interp(x, line.x, line.value))
