"""What the plots of one run show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.results import Comparison, Diagnosis, Finding, Points, curves_of, numbered, run_of
from loss_doctor.model.run import Role, Series
from loss_doctor.reports.baselines import is_exact
from loss_doctor.reports.figure import Figure, Limit, Line
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.timeline import Timeline, leading, series_at_fault
from loss_doctor.stats.robust import LARGEST

_LEAST_CONTEXT = 40  # readings on either side of an onset
_MOST_BASELINES = 5
_LONGEST_NAME = 28  # of a baseline, in a legend
_SMOOTHED_SHARE = 1 / 12  # of the readings
_SMOOTH_POINTS = 90
_LEAST_TO_SMOOTH, _LEAST_TO_CROP = 24, 8  # readings
_FIRST_FALL = 0.1  # of the steps; a scale that held them would hide the gap between two runs
# Any other series goes by its own name on an axis.
_QUANTITIES = {
    Role.LOSS: "loss",
    Role.EVAL_LOSS: "loss",
    Role.GRAD_NORM: "gradient norm",
    Role.LEARNING_RATE: "learning rate",
    Role.KL: "KL",
    Role.CHOSEN: "log-probability",
    Role.REJECTED: "log-probability",
    Role.GPU_USE: "GPU use",
    Role.PEAK: "loss",
}


def series_figure(series: Series, timeline: Timeline, diagnosis: Diagnosis) -> Figure:
    """With its baselines as they were logged."""
    quantity = _QUANTITIES.get(series.role, masked(series.name))
    figure = Figure(
        timeline.lines(series), timeline.name, quantity, series.higher_is_better, restarts=timeline.restarts
    )
    compared = next((one for one in diagnosis.comparison if one.series == masked(series.name)), None)
    # A baseline's steps have no place on an axis that counts something else.
    if compared is None or (compared.unit != "reading") != timeline.has_steps:
        return figure
    curves = curves_of(compared)[1 : 1 + _MOST_BASELINES]
    names = shortened([masked(one.run) for one in curves], _LONGEST_NAME)
    behind = (
        Line(f"baseline {name}", one.step, one.value, muted=True).within(*figure.span)
        for name, one in zip(numbered(names), curves, strict=True)
    )
    return figure._replace(lines=[*figure.lines, *behind], limit=_limit(compared))


def main_figure(diagnosis: Diagnosis, findings: Sequence[Finding], close_up: bool = False) -> Figure:
    """The series that the first finding is about, with the onset of each. A close-up is of the first."""
    run = run_of(diagnosis)
    if (lead := leading(run)) is None:
        return Figure([], "")
    timeline, series = Timeline(run, lead), (series_at_fault(findings[0], run) if findings else None) or lead
    figure = series_figure(series, timeline, diagnosis)
    lines = [line._replace(label="baseline") if line.muted else line for line in figure.lines]
    if series.role is Role.EVAL_LOSS and run.loss:  # it means little without the training loss
        lines += timeline.lines(run.loss)
    onsets = [onset for one in findings if (onset := timeline.onset(one)) is not None]
    figure = figure._replace(lines=lines, onsets=onsets)
    if not (close_up and onsets):
        return figure
    x = np.unique(timeline.place(series))
    place, reach = int(x.searchsorted(onsets[0])), max(_LEAST_CONTEXT, len(x) // 20)
    return figure.within(x[max(0, place - reach)], x[min(len(x), place + 2 * reach) - 1])


def comparison_figure(comparison: Comparison, diagnosis: Diagnosis) -> Figure:
    """One series and its baselines, smoothed alike."""
    ours, *theirs = curves_of(comparison)[: 1 + _MOST_BASELINES]
    lines = [_smoothed(comparison.series, ours), *(_smoothed("baseline", one)._replace(muted=True) for one in theirs)]
    # Where steps start again each epoch, a finding's own is no place on this axis.
    found = (one for one in diagnosis.findings if one.traits.against_baseline and one.epoch is None)
    onsets = [one.step for one in found if one.step is not None and masked(one.series or "") == comparison.series]
    first, last = max(curve.step[0] for curve in (ours, *theirs)), min(curve.step[-1] for curve in (ours, *theirs))
    lead_up = _FIRST_FALL * (last - first)
    later = ours.step[ours.within(min([first + lead_up, *(onset - lead_up for onset in onsets)]), last)]
    start = max(first, later[0]) if len(later) >= _LEAST_TO_CROP else first
    rising = comparison.higher_is_better
    figure = Figure(lines, comparison.unit, "reward" if rising else "loss", rising, onsets, limit=_limit(comparison))
    return figure.within(start, last)


def _limit(comparison: Comparison) -> Limit | None:
    is_drawn = not is_exact(comparison) and abs(comparison.limit) < LARGEST
    return Limit(comparison.first_step, comparison.last_step, comparison.limit) if is_drawn else None


def _smoothed(label: str, curve: Points) -> Line:
    """Means around some of its steps. The window opens gradually, so that the first fall is not bent."""
    count = len(curve.value)
    if count < _LEAST_TO_SMOOTH:
        return Line(label, curve.step, curve.value)
    places = np.linspace(0, count - 1, min(count, _SMOOTH_POINTS)).astype(int).tolist()
    reaches = (min(place, int(_SMOOTHED_SHARE * count / 2)) for place in places)
    values = curve.value.clip(-LARGEST, LARGEST)
    means = [values[place - reach : place + reach + 1].mean() for place, reach in zip(places, reaches, strict=True)]
    return Line(label, curve.step[places], np.array(means), is_mean=True)
