"""A plot that GitHub draws from the Markdown itself, since it strips images that are not attached files.

Mermaid has no marks, gaps, legend or log scale. It spreads a line's values evenly over the x range that was declared
last, so each piece of a curve, and each mark, is a line after a range of its own. A legend says which colour is which.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import step_label
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.traces import thin

_MOST_POINTS = 90  # across the chart
_MOST_PIECES = 4  # of a curve with gaps, or of the mark above them; more are joined
_LEAST_WIDTH = 0.001  # of the chart's: an upright mark leans by this, since an empty range would hang Mermaid
_LARGEST = 1e20  # of the numbers that are written
_FINEST = 1e-12  # the share by which two numbers must differ to be written differently
_LONGEST_TICK = 1e5  # from this step on, labels would overprint, so they count thousands


class _Colour(NamedTuple):
    code: str
    emoji: str  # stands for the colour in the legend


_PALETTE = (_Colour("#3b82f6", "🟦"), _Colour("#2da44e", "🟩"), _Colour("#a855f7", "🟪"), _Colour("#a0643c", "🟫"))
_MUTED = _Colour("#a8b0b9", "⬜")
_ONSET = _Colour("#f0a020", "🟧")
_RESTART = _Colour("#e3c800", "🟨")
_NAN = _Colour("#e5534b", "🟥")


class Chart(NamedTuple):
    code: str  # holds no text from the log
    legend: list[tuple[str, str]]  # emoji and label


class _Stroke(NamedTuple):
    """A line as Mermaid draws it: heights that are spread evenly from `first` to `last` on the x axis."""

    colour: _Colour
    first: float
    last: float
    heights: Floats
    is_thinned: bool = False


def chart(figure: Figure) -> Chart | None:
    """Returns the figure as a Mermaid chart, or None if it cannot be drawn."""
    if not (figure.is_drawable and _can_tell_steps_apart(*figure.span)):
        return None
    figure = figure.with_limit_as_line()
    scale = figure.scale()
    curves = _curve_strokes(figure)
    values = np.concatenate([stroke.heights for stroke in curves])
    is_logarithmic = scale.unit is not None and scale.low >= 0 and bool((values > 0).any())

    def on_y_axis(heights: Floats) -> Floats:
        heights = heights.clip(scale.low, scale.high)
        return np.log10(np.maximum(heights, values[values > 0].min())) if is_logarithmic else heights

    lowest, highest = float(on_y_axis(values).min()), float(on_y_axis(values).max())
    padding = (highest - lowest) / 20 or abs(lowest) / 10 or 1
    bottom, top = lowest - padding, highest + 2 * padding
    marks, legend_of_marks = _marks(figure, bottom, top)
    strokes = [*marks, *(stroke._replace(heights=on_y_axis(stroke.heights)) for stroke in curves)]
    y_title = f"log10 of {figure.y_name}" if is_logarithmic else figure.y_name
    y_axis = f'"{y_title}" {_decimal(bottom)} --> {_decimal(top)}'

    notes = []
    if any(stroke.is_thinned for stroke in curves):
        notes.append("mean in each stretch" if figure.higher_is_better else "highest in each stretch")
    if ((values < scale.low) | (values > scale.high)).any():
        notes.append("flat at the edge: off the scale")
    legend = [(_colour(index).emoji, label) for index, label in figure.legend(len(_PALETTE))]
    return Chart(_code(figure, strokes, y_axis, notes), [*legend, *legend_of_marks])


def _code(figure: Figure, strokes: list[_Stroke], y_axis: str, notes: list[str]) -> str:
    """Returns the fenced Mermaid source. The `notes` go into the title of the x axis."""
    start, end = figure.span
    unit, x_title = (1000, f"{figure.x_name}, in thousands") if end >= _LONGEST_TICK else (1, figure.x_name)
    if notes:
        x_title += f" ({'; '.join(notes)})"
    config = {
        "xyChart": {"width": 760, "height": 260},
        "themeVariables": {"xyChart": {"plotColorPalette": ", ".join(stroke.colour.code for stroke in strokes)}},
    }
    lines = ["```mermaid", f"%%{{init: {json.dumps(config)}}}%%", "xychart-beta", f"  y-axis {y_axis}"]
    for stroke in strokes:
        last = max(stroke.last, stroke.first + _LEAST_WIDTH * (end - start))
        lines.append(f"  x-axis {_range(stroke.first / unit, last / unit)}")
        lines.append(f"  line [{','.join(map(_decimal, stroke.heights))}]")
    lines += [f'  x-axis "{x_title}" {_range(start / unit, end / unit)}', "```"]
    return "\n".join(lines)


def _can_tell_steps_apart(start: float, end: float) -> bool:
    """False where steps are so large, or so close together, that both ends of a mark would be written alike."""
    return end < _LARGEST and _LEAST_WIDTH * (end - start) > _FINEST * max(1, abs(start), abs(end))


def _colour(index: int | None) -> _Colour:
    return _MUTED if index is None else _PALETTE[index]


def _stretches_of(flags: Mask) -> list[slice]:
    """Returns each unbroken stretch of set flags or, if there are too many, one that spans them all."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    if len(edges) > 2 * _MOST_PIECES:
        edges = [edges[0], edges[-1]]
    return list(map(slice, edges[::2], edges[1::2]))


def _curve_strokes(figure: Figure) -> list[_Stroke]:
    """Returns the strokes of all lines in the order of drawing: muted lines first, and the first line last."""
    coloured = zip(figure.colours(len(_PALETTE)), figure.lines, strict=True)
    foremost_first = sorted(coloured, key=lambda pair: pair[1].muted)
    return [stroke for index, line in reversed(foremost_first) for stroke in _strokes(line, _colour(index), figure)]


def _strokes(line: Line, colour: _Colour, figure: Figure) -> Iterator[_Stroke]:
    """Yields a stroke for each finite piece of a line.

    A short, evenly logged piece is drawn reading by reading. Any other is thinned to one height for each even stretch.
    """
    start, end = figure.span
    for piece in map(line.select, _stretches_of(np.isfinite(line.value))):
        piece = piece.select(np.isfinite(piece.value))
        first, last = float(piece.x[0]), float(piece.x[-1])
        intervals = np.diff(piece.x)
        if len(piece.x) <= _MOST_POINTS and np.allclose(intervals, intervals[:1]):
            yield _Stroke(colour, first, last, piece.value if len(intervals) else piece.value.repeat(2))
            continue
        count = max(3, round(_MOST_POINTS * (last - first) / (end - start)))
        trace = thin(piece.x, piece.value, count, (first, last))
        # The best reward of each stretch would hide a fall.
        heights = np.interp(np.arange(count), trace.bucket, trace.mean if figure.higher_is_better else trace.high)
        yield _Stroke(colour, first, last, heights, is_thinned=True)


def _marks(figure: Figure, bottom: float, top: float) -> tuple[list[_Stroke], list[tuple[str, str]]]:
    """Returns upright lines at restarts and onsets and a bracket along the top over NaN, and the legend for them."""
    strokes = []
    legend = []
    for colour, meaning, positions in ((_RESTART, "restart", figure.restarts), (_ONSET, "onset", figure.onsets)):
        strokes += [_Stroke(colour, x, x, np.array([bottom, top, top])) for x in positions]
        if len(positions) == 1:
            legend.append((colour.emoji, f"{meaning} at {figure.x_name.partition(',')[0]} {step_label(positions[0])}"))
        elif positions:
            legend.append((colour.emoji, meaning))
    nan_stretches = [line.x[part] for line in figure.lines for part in _stretches_of(~np.isfinite(line.value))]
    bracket_foot = top - (top - bottom) / 20
    strokes += [_Stroke(_NAN, x[0], x[-1], np.full(3, top)) for x in nan_stretches]
    strokes += [_Stroke(_NAN, x[0], x[0], np.array([bracket_foot, top, top])) for x in nan_stretches]
    if nan_stretches:
        legend.append((_NAN.emoji, "at the top: NaN or infinite"))
    return strokes, legend


def _range(first: float, last: float) -> str:
    return f"{_decimal(first, 15)} --> {_decimal(last, 15)}"


def _decimal(value: float, digits: int = 5) -> str:
    """Writes a number without an exponent, which Mermaid does not take."""
    bounded = float(np.clip(value, -_LARGEST, _LARGEST).round(15))
    return np.format_float_positional(bounded, digits, fractional=False, trim="-")
