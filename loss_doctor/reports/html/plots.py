"""The data behind the page's plots."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Diagnosis, Finding, Subject
from loss_doctor.model.run import Role, Run, Series
from loss_doctor.reports.base import alarms_of
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.plots import baselines_behind
from loss_doctor.reports.traces import Axis, Scale, Trace, leading, onset_of, recovery_of, thin
from loss_doctor.stats.robust import rolling_median

_MOST_BANDS = 60
_TREND_WINDOWS, _LEAST_FOR_A_TREND = 40, 60
_COLOURS = 8  # `--line-0` and on, in page.css


def _numbers(values: Floats, digits: int = 5) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]


def _line(name: str, kind: str, trace: Trace) -> dict[str, object]:
    line: dict[str, object] = {
        "name": masked(name),
        "kind": kind,
        "x": _numbers(trace.x, 10),
        "high": _numbers(trace.high),
    }
    if not np.array_equal(trace.low, trace.high, equal_nan=True):
        line["low"] = _numbers(trace.low)
    return line | {"broken": np.flatnonzero(trace.broken).tolist()}


def _trend(trace: Trace) -> list[dict[str, object]]:
    known = np.isfinite(trace.mean)
    if known.sum() < _LEAST_FOR_A_TREND:
        return []
    reach = max(2, int(known.sum()) // _TREND_WINDOWS // 2)
    smooth = rolling_median(np.pad(trace.mean[known], reach, mode="edge"), 2 * reach + 1)
    return [
        {"name": "trend", "kind": "trend", "x": _numbers(trace.x[known], 10), "high": _numbers(smooth), "broken": []}
    ]


def figure_data(figure: Figure, buckets: int) -> dict[str, object] | None:
    """A table row with `data-line="N"` and the figure's Nth line highlight each other."""
    if not figure.is_drawable:
        return None
    drawn = zip(figure.lines, figure.colours(_COLOURS), figure.traces(buckets), strict=True)
    lines = [
        _line(line.label, "muted" if colour is None else f"line-{colour}", trace) | {"key": str(place)}
        for place, (line, colour, trace) in enumerate(drawn)
        if len(line.x)
    ]
    panel = {"lines": lines, "log": figure.scale().unit is not None, "linear": figure.rising}
    return {"axis": figure.x_name, "span": figure.span, "panels": [panel], "bands": []}


def plot_data(diagnosis: Diagnosis, buckets: int) -> dict[str, object] | None:
    run = diagnosis._run
    if (lead := leading(run)) is None:
        return None
    axis = Axis.of(run)
    span = float(axis.positions[0]), float(axis.positions[-1])
    panels: list[dict[str, object]] = []
    if lead is not run.loss:
        reward = thin(axis.positions, lead.value, buckets)
        is_plain = lead.role is not Role.REWARD or "reward" in lead.name.lower()
        name = lead.name if is_plain else f"reward ({lead.name})"
        lines = [_line(name, "reward", reward), *_trend(reward), *_behind(lead, axis.positions, diagnosis, buckets)]
        panels.append({"lines": lines, "log": False, "linear": True})
    if run.loss is not None:
        x = axis.place(run.loss, run)
        trace = thin(x, run.loss.value, buckets)
        lines = [_line(run.loss.name, "loss", trace), *_trend(trace), *_behind(run.loss, x, diagnosis, buckets)]
        panels.append({"lines": lines, "log": Scale.fitting(trace).unit is not None})
    for series, kind in _companions(diagnosis):
        x, linear = axis.place(series, run), series.role in (Role.RATE, Role.REWARD)
        trace = thin(x, series.value, buckets // 2, span)
        lines = [_line(series.name, kind, trace), *_behind(series, x, diagnosis, buckets)]
        panels.append({"lines": lines, "log": not linear and Scale.fitting(trace).unit is not None, "linear": linear})
    bands = [
        {
            "from": float(axis.positions[onset]),
            "to": float(axis.positions[onset if one.traits.subject is Subject.JOB else _end_of(one, run)]),
            "severity": incident.severity,
            "rule": one.rule,
        }
        for incident in alarms_of(diagnosis)
        for one in (incident.lead, *incident.repeats[:_MOST_BANDS])
        if (onset := onset_of(one, run)) is not None
    ]
    return {"axis": axis.name, "span": span, "panels": panels, "bands": bands}


def _companions(diagnosis: Diagnosis) -> list[tuple[Series, str]]:
    """Of several evaluations, the one that was compared with the baseline."""
    run, names = diagnosis._run, {one.series for one in diagnosis.comparison[1:]}
    compared = (one for one in run.others if masked(one.name) in names and one is not leading(run))
    evaluation = next(compared, run.first(Role.EVAL_LOSS))
    found = ((evaluation, "evaluation"), (run.first(Role.GRAD_NORM), "gradient"), (run.first(Role.RATE), "rate"))
    return [(series, kind) for series, kind in found if series is not None]


def _end_of(finding: Finding, run: Run) -> int:
    recovery = recovery_of(finding, run)
    return -1 if recovery is None else recovery


def _behind(series: Series, x: Floats, diagnosis: Diagnosis, buckets: int) -> list[dict[str, object]]:
    lines = baselines_behind(series, x, diagnosis)
    return [_line(line.label, "muted", thin(line.x, line.value, buckets // 4)) for line in lines if len(line.x)]
