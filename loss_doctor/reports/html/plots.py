"""The data behind the page's plots: figures on one shared x axis, each a panel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Diagnosis, Finding, Subject, run_of
from loss_doctor.model.series import Role, Series
from loss_doctor.reports.base import alarms_of
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.html.points import thinned, trend
from loss_doctor.reports.plots import series_figure
from loss_doctor.reports.timeline import Timeline, main_series, series_at_fault

PlotData = dict[str, object]

_COLOURS = 8  # `--line-0` and on, in page.css
_VALUE_DIGITS = 7  # a float32 has no more
_STEP_DIGITS = 12
_LEAST_POINTS = 12  # of a line
_LEAST_POINTS_FOR_EXTRAS = 600  # with fewer, a run's plot holds only what its findings are about
_MOST_PANELS = 6
_MARKS_PER_POINT = 0.05  # a mark takes the room of several points
_ROLE_COLOURS = {Role.EVAL_LOSS: "line-1", Role.GRAD_NORM: "line-2", Role.LEARNING_RATE: "line-3", Role.LOSS: "line-0"}


class Mark(NamedTuple):
    """A finding on a plot. `key` is its index among the findings, by which a button zooms there."""

    start: float
    end: float
    severity: str
    label: str
    key: int


def figures_data(
    figures: Sequence[Figure], points: int, onset_label: str = "", has_rows: bool = False
) -> PlotData | None:
    """Returns one plot of about `points` points with a panel for each figure, or None if there is nothing to draw.

    With `has_rows`, the first figure's Nth line and the table row with `data-line="N"` highlight each other.
    """
    if not figures or not figures[0].is_drawable:
        return None
    panels = []
    for figure in figures:
        most = max(_LEAST_POINTS, points // len(figures) // len(figure.lines))
        colours = ("muted" if index is None else f"line-{index}" for index in figure.colours(_COLOURS))
        lines = [_line(line, colour, most, figure.onsets) for line, colour in zip(figure.lines, colours, strict=True)]
        panels.append(_panel(figure, lines))
    marks = [Mark(x, x, "error", onset_label, key) for key, x in enumerate(figures[0].onsets)]
    return _plot(figures, panels, marks) | {"hasRows": has_rows}


def run_data(diagnosis: Diagnosis, points: int) -> tuple[PlotData | None, set[int]]:
    """Returns one run's plot of about `points` points, and the indices of the findings that are marked on it."""
    run = run_of(diagnosis)
    main = main_series(run)
    if main is None:
        return None, set()
    timeline = Timeline(run, main)
    has_room = points >= _LEAST_POINTS_FOR_EXTRAS
    marks = _marks(diagnosis, timeline, max(1, int(_MARKS_PER_POINT * points)))
    marked_x = sorted({x for mark in marks for x in (mark.start, mark.end)})
    shown = _series_shown(diagnosis, main, has_room)
    figures = [series_figure(series, timeline, diagnosis) for series in shown]
    most = max(_LEAST_POINTS, points // sum(len(figure.lines) for figure in figures))
    panels = []
    for series, figure in zip(shown, figures, strict=True):
        own, *others = figure.lines
        lines = [_line(own, _ROLE_COLOURS.get(series.role, "line-4"), most, marked_x)]
        medians = trend(own) if has_room and series is main and not others else None
        if medians:
            lines.append(_line(medians, "trend", most))
        rolled_back = [line for line in others if not line.muted]
        baselines = [line for line in others if line.muted]
        lines += [_line(line, "line-7", most, marked_x) for line in rolled_back]
        lines += [_line(line, f"baseline-{index}", most, marked_x) for index, line in enumerate(baselines)]
        panels.append(_panel(figure, lines, is_linear=series.role is Role.LEARNING_RATE))
    return _plot(figures, panels, marks), {mark.key for mark in marks}


def _series_shown(diagnosis: Diagnosis, main: Series, has_room: bool) -> list[Series]:
    """Returns the main series, those that are at fault or were compared, and the usual others if there is room."""
    run = run_of(diagnosis)
    findings = [finding for incident in alarms_of(diagnosis) for finding in (incident.lead, *incident.symptoms)]
    compared = {comparison.series for comparison in diagnosis.comparison}
    wanted = [main, *(series_at_fault(finding, run) for finding in findings)]
    wanted += [series for series in run.others if masked(series.name) in compared]
    if has_room:
        wanted += [run.loss, *map(run.first, (Role.EVAL_LOSS, Role.GRAD_NORM, Role.LEARNING_RATE))]
    return list(dict.fromkeys(filter(None, wanted)))[:_MOST_PANELS]


def _marks(diagnosis: Diagnosis, timeline: Timeline, most: int) -> list[Mark]:
    """Returns marks for `most` findings at most. Each incident's lead comes before all other findings."""
    keys = {id(finding): key for key, finding in enumerate(diagnosis.findings)}
    incidents = alarms_of(diagnosis)
    findings = [incident.lead for incident in incidents]
    findings += [finding for incident in incidents for finding in incident.other_findings]
    marks = []
    for finding in findings[:most]:
        start = timeline.onset(finding)
        if start is not None:
            end = max(start, _end_of_mark(finding, start, timeline))
            marks.append(Mark(start, end, finding.severity, finding.rule, keys[id(finding)]))
    return marks


def _end_of_mark(finding: Finding, start: float, timeline: Timeline) -> float:
    if finding.traits.subject is Subject.JOB:
        return start
    recovery = timeline.recovery(finding)
    if recovery is not None:
        return recovery
    return start if finding.traits.brief else float(timeline.positions[-1])


def _plot(figures: Sequence[Figure], panels: list[PlotData], marks: Sequence[Mark]) -> PlotData:
    first = figures[0]
    span = min(figure.span[0] for figure in figures), max(figure.span[1] for figure in figures)
    return {"axis": first.x_name, "span": span, "panels": panels, "marks": marks, "restarts": list(first.restarts)}


def _panel(figure: Figure, lines: list[PlotData], is_linear: bool = False) -> PlotData:
    is_linear = is_linear or figure.higher_is_better
    # A log scale cannot show zero or less.
    may_be_log = not is_linear and all(np.nanmin(line.value, initial=1) > 0 for line in figure.lines)
    panel: PlotData = {"lines": lines, "log": may_be_log and figure.scale().unit is not None, "mayBeLog": may_be_log}
    if figure.limit:
        panel["limit"] = figure.limit
    if figure.bounds:
        panel["bounds"] = figure.bounds
    return panel


def _line(line: Line, colour: str, most: int, marked_x: Sequence[float] = ()) -> PlotData:
    kept = thinned(line, most, marked_x)
    data: PlotData = {
        "name": line.name,
        "colour": colour,
        "x": _json_numbers(kept.x, _STEP_DIGITS),
        "y": _json_numbers(kept.value, _VALUE_DIGITS),
    }
    if len(kept.x) < len(line.x):
        data["readings"] = len(line.x)
    labels = (("step", kept.step), ("epoch", kept.epoch))
    return data | {name: _json_numbers(values, _STEP_DIGITS) for name, values in labels if values is not None}


def _json_numbers(values: Floats, digits: int) -> list[float | str]:
    """Rounds values to `digits` significant digits. JSON has no NaN or infinity, so those are spelled out."""

    def plain(value: float) -> float | str:
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else str(value)
        rounded = float(f"{value:.{digits}g}")
        return int(rounded) if rounded.is_integer() and abs(rounded) < 10**_STEP_DIGITS else rounded

    return list(map(plain, values.tolist()))
