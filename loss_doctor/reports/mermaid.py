"""A plot that GitHub draws from the Markdown itself, since it strips images that are not attached files."""

from __future__ import annotations

import json

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.reports.figure import Figure

_POINTS = 90
# Mermaid draws no legend, so each colour has an emoji that can stand for it in the text.
_COLOURS = (("#3b82f6", "🟦"), ("#2da44e", "🟩"), ("#a855f7", "🟪"), ("#a0643c", "🟫"), ("#d4b800", "🟨"))
_MUTED = ("#a8b0b9", "⬜")
_ONSET, _NAN = "#f0a020", "#e5534b"


def legend(figure: Figure) -> list[tuple[str, str]]:
    """Each label, after the emoji of its colour."""
    return [(_look(colour)[1], label) for colour, label in figure.legend(len(_COLOURS))]


def _look(colour: int | None) -> tuple[str, str]:
    return _MUTED if colour is None else _COLOURS[colour]


def chart(figure: Figure) -> str:
    """Holds no text from the log. Mermaid has no gaps, marks or log scale, so lines of ours stand in for each."""
    if not figure.is_drawable:
        return ""
    (start, end), scale, every = figure.span, figure.scale(), np.arange(_POINTS)
    logarithmic = scale.unit is not None and scale.low >= 0
    traces = figure.traces(_POINTS)
    curves = np.full((len(traces), _POINTS), np.nan)
    for curve, trace in zip(curves, traces, strict=True):
        # The best reward of each stretch would hide a fall.
        heights, known = trace.mean if figure.rising else trace.high, np.isfinite(trace.high)
        if known.any():
            curve[:] = np.interp(every, trace.bucket[known], heights[known], left=np.nan, right=np.nan)
    if logarithmic:
        curves = np.log10(np.maximum(curves, curves[curves > 0].min()))
    lowest, highest = float(np.nanmin(curves)), float(np.nanmax(curves))
    padding = (highest - lowest) / 20 or abs(lowest) / 10 or 1
    # The onset is a tick in a lane below the curves, where it cannot hide a spike.
    bottom, lane, top = lowest - 3 * padding, lowest - padding / 2, highest + padding
    broken, first = np.zeros(_POINTS, np.bool_), traces[0]
    if first.broken.any():
        lost = np.interp(every, first.bucket, np.isnan(first.high), left=0, right=0) == 1
        broken = lost | np.isin(every, first.bucket[first.broken])
    curves[0, broken] = top
    at_onset = np.isin(every, [round((x - start) / (end - start) * (_POINTS - 1)) for x in figure.onsets])
    is_thinned = any(len(line.x) > _POINTS for line in figure.lines)
    notes = [
        *[f"{'mean' if figure.rising else 'highest'} {figure.y_name} in each stretch"] * is_thinned,
        *["orange tick: onset"] * bool(at_onset.any()),
        *["red at the top: NaN"] * bool(broken.any()),
        *["on the floor: no readings"] * bool(np.isnan(curves).any()),
    ]
    title = f"{figure.x_name} ({'; '.join(notes)})" if notes else figure.x_name
    foremost_first = sorted(zip(figure.colours(len(_COLOURS)), curves, strict=True), key=lambda one: one[0] is None)
    drawn = [(_look(colour)[0], np.nan_to_num(curve, nan=bottom)) for colour, curve in foremost_first[::-1]]
    drawn += [(_ONSET, np.where(at_onset, lane, bottom))] * bool(at_onset.any())
    drawn += [(_NAN, np.where(broken, top, bottom))] * bool(broken.any())
    config = {
        "xyChart": {"width": 760, "height": 260},
        "themeVariables": {"xyChart": {"plotColorPalette": ", ".join(colour for colour, _ in drawn)}},
    }
    lines = (
        "```mermaid",
        f"%%{{init: {json.dumps(config)}}}%%",
        "xychart-beta",
        f'  x-axis "{title}" {_plain(start, 12)} --> {_plain(end, 12)}',
        f'  y-axis "{"log10 of " * logarithmic}{figure.y_name}" {_plain(bottom)} --> {_plain(top)}',
        *(f"  line {_list(values)}" for _, values in drawn),
        "```",
    )
    return "\n".join(lines)


def _plain(value: float, digits: int = 5) -> str:
    """Mermaid takes no exponents."""
    return np.format_float_positional(float(np.clip(value, -1e20, 1e20).round(15)), digits, fractional=False, trim="-")


def _list(values: Floats) -> str:
    return f"[{','.join(map(_plain, values))}]"
