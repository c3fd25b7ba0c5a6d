"""The data behind the page's plots: figures on one shared x axis, each a panel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Diagnosis, Finding, Subject, run_of
from loss_doctor.model.run import Role, Series
from loss_doctor.reports.base import alarms_of
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.html.points import thinned, trend
from loss_doctor.reports.plots import series_figure
from loss_doctor.reports.timeline import Timeline, leading, series_at_fault

PlotData = dict[str, object]

_COLOURS = 8  # `--line-0` and on, in page.css
_DIGITS, _STEP_DIGITS = 7, 12  # a float32 has no more
_LEAST_POINTS = 12  # of a line
_LEAST_POINTS_FOR_EXTRAS = 600  # with fewer, a run's plot holds only what its findings are about
_MOST_PANELS = 6
_MARKS_A_POINT = 0.05  # a mark takes the room of several points
_ROLE_COLOURS = {Role.EVAL_LOSS: "line-1", Role.GRAD_NORM: "line-2", Role.LEARNING_RATE: "line-3", Role.LOSS: "line-0"}


class Mark(NamedTuple):
    """A finding on a plot. `key` ties it to the button that zooms there."""

    start: float
    end: float
    severity: str
    label: str
    key: int


def figures_data(
    figures: Sequence[Figure], points: int, onset_label: str = "", has_rows: bool = False
) -> PlotData | None:
    """With `has_rows`, the first figure's Nth line and the table row with `data-line="N"` highlight each other."""
    if not figures or not figures[0].is_drawable:
        return None
    panels = []
    for figure in figures:
        most = max(_LEAST_POINTS, points // len(figures) // len(figure.lines))
        looks = ("muted" if colour is None else f"line-{colour}" for colour in figure.colours(_COLOURS))
        lines = [_line(line, look, most, figure.onsets) for line, look in zip(figure.lines, looks, strict=True)]
        panels.append(_panel(figure, lines))
    marks = [Mark(x, x, "error", onset_label, key) for key, x in enumerate(figures[0].onsets)]
    return _plot(figures, panels, marks) | {"hasRows": has_rows}


def run_data(diagnosis: Diagnosis, points: int) -> tuple[PlotData | None, set[int]]:
    """Also gives the places, among its findings, of those that are marked."""
    run = run_of(diagnosis)
    if (lead := leading(run)) is None:
        return None, set()
    timeline, has_room = Timeline(run, lead), points >= _LEAST_POINTS_FOR_EXTRAS
    marks = _marks(diagnosis, timeline, max(1, int(_MARKS_A_POINT * points)))
    places = sorted({x for mark in marks for x in (mark.start, mark.end)})
    shown = _series_shown(diagnosis, lead, has_room)
    figures = [series_figure(series, timeline, diagnosis) for series in shown]
    most = max(_LEAST_POINTS, points // sum(len(figure.lines) for figure in figures))
    panels = []
    for series, figure in zip(shown, figures, strict=True):
        own, *others = figure.lines
        lines = [_line(own, _ROLE_COLOURS.get(series.role, "line-4"), most, places)]
        if has_room and series is lead and len(figure.lines) == 1 and (middle := trend(own)):
            lines.append(_line(middle, "trend", most))
        baselines = iter(range(len(others)))
        lines += [_line(one, f"baseline-{next(baselines)}" if one.muted else "line-7", most, places) for one in others]
        panels.append(_panel(figure, lines, is_linear=series.role is Role.LEARNING_RATE))
    return _plot(figures, panels, marks), {mark.key for mark in marks}


def _series_shown(diagnosis: Diagnosis, lead: Series, has_room: bool) -> list[Series]:
    run, compared = run_of(diagnosis), {one.series for one in diagnosis.comparison}
    at_fault = [
        series_at_fault(one, run) for incident in alarms_of(diagnosis) for one in (incident.lead, *incident.symptoms)
    ]
    wanted = [lead, *at_fault, *(one for one in run.others if masked(one.name) in compared)]
    if has_room:
        wanted += [run.loss, *map(run.first, (Role.EVAL_LOSS, Role.GRAD_NORM, Role.LEARNING_RATE))]
    return list(dict.fromkeys(filter(None, wanted)))[:_MOST_PANELS]


def _marks(diagnosis: Diagnosis, timeline: Timeline, most: int) -> list[Mark]:
    """Where there is no room for all, each incident's lead comes first."""
    keys, incidents = {id(one): key for key, one in enumerate(diagnosis.findings)}, alarms_of(diagnosis)
    findings = [one.lead for one in incidents] + [one for each in incidents for one in each.followers]
    marks = []
    for finding in findings[:most]:
        if (start := timeline.onset(finding)) is not None:
            end = max(start, _end(finding, start, timeline))
            marks.append(Mark(start, end, finding.severity, finding.rule, keys[id(finding)]))
    return marks


def _end(finding: Finding, start: float, timeline: Timeline) -> float:
    if finding.traits.subject is Subject.JOB:
        return start
    recovery = timeline.recovery(finding)
    return recovery if recovery is not None else start if finding.traits.brief else float(timeline.positions[-1])


def _plot(figures: Sequence[Figure], panels: list[PlotData], marks: Sequence[Mark]) -> PlotData:
    first = figures[0]
    span = min(one.span[0] for one in figures), max(one.span[1] for one in figures)
    return {"axis": first.x_name, "span": span, "panels": panels, "marks": marks, "restarts": list(first.restarts)}


def _panel(figure: Figure, lines: list[PlotData], is_linear: bool = False) -> PlotData:
    scale, is_linear = figure.scale(), is_linear or figure.rising
    # A log scale has no place for zero or less.
    may_be_log = not is_linear and all(np.nanmin(line.value, initial=1) > 0 for line in figure.lines)
    panel: PlotData = {"lines": lines, "log": may_be_log and scale.unit is not None, "mayBeLog": may_be_log}
    return panel | {name: value for name, value in (("limit", figure.limit), ("bounds", figure.bounds)) if value}


def _line(line: Line, colour: str, most: int, findings: Sequence[float] = ()) -> PlotData:
    kept = thinned(line, most, findings)
    data: PlotData = {
        "name": line.name,
        "colour": colour,
        "x": _numbers(kept.x, _STEP_DIGITS),
        "y": _numbers(kept.value, _DIGITS),
    }
    if len(kept.x) < len(line.x):
        data["readings"] = len(line.x)
    labels = (("step", kept.step), ("epoch", kept.epoch))
    return data | {name: _numbers(values, _STEP_DIGITS) for name, values in labels if values is not None}


def _numbers(values: Floats, digits: int) -> list[float | str]:
    """JSON has no NaN or infinity, so they are spelled out."""

    def plain(value: float) -> float | str:
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else str(value)
        rounded = float(f"{value:.{digits}g}")
        return int(rounded) if rounded.is_integer() and abs(rounded) < 10**_STEP_DIGITS else rounded

    return list(map(plain, values.tolist()))
