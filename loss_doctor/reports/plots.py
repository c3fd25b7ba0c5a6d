"""Builds the figures of one run: which series they show, over which steps, and with which marks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.results import Comparison, Diagnosis, Finding, Points, curves_of, numbered, run_of
from loss_doctor.model.series import Role, Series
from loss_doctor.reports.baselines import is_exact
from loss_doctor.reports.figure import Figure, Limit, Line
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.timeline import Timeline, main_series, series_at_fault
from loss_doctor.stats.robust import LARGEST

_LEAST_CONTEXT = 40  # readings before the onset in a close-up; twice as many follow it
_MOST_BASELINES = 5  # more would be a tangle
_LONGEST_NAME = 28  # of a baseline, in a legend
_SMOOTHED_SHARE = 1 / 12  # of the readings, in each mean
_SMOOTH_POINTS = 90  # as many as a Mermaid chart has
_LEAST_TO_SMOOTH = 24  # readings; of fewer, each mean would hold just one
_FIRST_FALL = 0.1  # of the steps, which are cropped: a scale that held them would hide the gap between two runs
_LEAST_TO_CROP = 8  # readings that must be left after that
# What an axis is called. Any other series is a "value" there, and the legend names it, with its text escaped.
_QUANTITIES = {
    Role.LOSS: "loss",
    Role.REWARD: "reward",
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
    """Returns the figure of one series, with its baselines as they were logged."""
    name = masked(series.name)
    quantity = _QUANTITIES.get(series.role, "value")
    lines = timeline.lines(series)
    figure = Figure(lines, timeline.name, quantity, series.higher_is_better, restarts=timeline.restarts)
    comparison = next((comparison for comparison in diagnosis.comparison if comparison.series == name), None)
    # A baseline's steps cannot be drawn on an axis that counts something else.
    if comparison is None or (comparison.unit != "reading") != timeline.has_steps:
        return figure
    curves = curves_of(comparison)[1 : 1 + _MOST_BASELINES]
    labels = numbered(shortened([masked(curve.run) for curve in curves], _LONGEST_NAME))
    baselines = (
        Line(f"baseline {label}", curve.step, curve.value, muted=True).within(*figure.span)
        for label, curve in zip(labels, curves, strict=True)
    )
    return figure._replace(lines=[*lines, *baselines], limit=_limit(comparison))


def main_figure(diagnosis: Diagnosis, findings: Sequence[Finding], close_up: bool = False) -> Figure:
    """Returns the series that the first finding is about, with the onset of each. A close-up is of the first onset."""
    run = run_of(diagnosis)
    main = main_series(run)
    if main is None:
        return Figure([], "")
    timeline = Timeline(run, main)
    at_fault = series_at_fault(findings[0], run) if findings else None
    series = at_fault or main
    figure = series_figure(series, timeline, diagnosis)
    lines = [line._replace(label="baseline") if line.muted else line for line in figure.lines]
    if series.role is Role.EVAL_LOSS and run.loss:  # it means little without the training loss
        lines += timeline.lines(run.loss)
    onsets = [onset for onset in map(timeline.onset, findings) if onset is not None]
    is_a_term = figure.y_name == "reward" and series.name != "reward"
    is_another_loss = figure.y_name == "loss" and series is not run.leading
    figure = figure._replace(lines=lines, onsets=onsets, needs_legend=is_a_term or is_another_loss)
    if not (close_up and onsets):
        return figure
    x = np.unique(timeline.positions_of(series))
    onset_index = int(x.searchsorted(onsets[0]))
    context = max(_LEAST_CONTEXT, len(x) // 20)
    return figure.within(x[max(0, onset_index - context)], x[min(len(x), onset_index + 2 * context) - 1])


def comparison_figure(comparison: Comparison, diagnosis: Diagnosis) -> Figure:
    """Returns one series and its baselines, smoothed alike, over the steps that they share."""
    curves = curves_of(comparison)[: 1 + _MOST_BASELINES]
    own, *baselines = curves
    lines = [_smoothed(comparison.series, own)]
    lines += [_smoothed("baseline", curve)._replace(muted=True) for curve in baselines]
    onsets = [
        finding.step
        for finding in diagnosis.findings
        if finding.traits.against_baseline and masked(finding.series or "") == comparison.series
        # Where steps start again each epoch, a finding's step is no position on this axis.
        if finding.step is not None and finding.epoch is None
    ]
    first, last = max(curve.step[0] for curve in curves), min(curve.step[-1] for curve in curves)
    margin = _FIRST_FALL * (last - first)
    crop_before = min([first + margin, *(onset - margin for onset in onsets)])
    kept_steps = own.step[own.within(crop_before, last)]
    start = max(first, kept_steps[0]) if len(kept_steps) >= _LEAST_TO_CROP else first
    y_name = "reward" if comparison.higher_is_better else "loss"
    figure = Figure(lines, comparison.unit, y_name, comparison.higher_is_better, onsets, limit=_limit(comparison))
    return figure.within(start, last)


def _limit(comparison: Comparison) -> Limit | None:
    is_drawn = not is_exact(comparison) and abs(comparison.limit) < LARGEST
    return Limit(comparison.first_step, comparison.last_step, comparison.limit) if is_drawn else None


def _smoothed(label: str, curve: Points) -> Line:
    """Returns means around some of a curve's steps. The window opens gradually, so that the first fall is not bent."""
    count = len(curve.value)
    if count < _LEAST_TO_SMOOTH:
        return Line(label, curve.step, curve.value)
    indices = np.linspace(0, count - 1, min(count, _SMOOTH_POINTS)).astype(int).tolist()
    half_widths = (min(index, int(_SMOOTHED_SHARE * count / 2)) for index in indices)
    values = curve.value.clip(-LARGEST, LARGEST)
    means = [values[index - half : index + half + 1].mean() for index, half in zip(indices, half_widths, strict=True)]
    return Line(label, curve.step[indices], np.array(means), is_mean=True)
