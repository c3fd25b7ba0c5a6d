"""A plot that GitHub draws from the Markdown itself, since it strips images that are not attached files.

Mermaid has no marks, gaps, legend or log scale. It spreads a line's values evenly over the x range that was declared
last, so each piece of a curve, and each mark, is a line after a range of its own. A key says which colour is which.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import step_label
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.traces import thin

_MOST_POINTS = 90  # across the chart
_MOST_PIECES = 4  # of a curve with gaps, or of the mark above them; more are joined
_HAIR = 0.001  # of the chart's width: an upright mark leans by this, since a range of nothing would hang Mermaid
_LARGEST, _FINEST = 1e20, 1e-12  # of the numbers that are written, and the share by which two must differ
_LONGEST_TICK = 1e5  # labels from here on overprint
# Each colour has an emoji that stands for it in the key.
_COLOURS = (("#3b82f6", "🟦"), ("#2da44e", "🟩"), ("#a855f7", "🟪"), ("#a0643c", "🟫"))
_MUTED = ("#a8b0b9", "⬜")
_ONSET, _RESTART, _NAN = ("#f0a020", "🟧"), ("#e3c800", "🟨"), ("#e5534b", "🟥")


class Chart(NamedTuple):
    code: str  # holds no text from the log
    key: list[tuple[str, str]]  # emoji and label


class _Stroke(NamedTuple):
    colour: str
    first: float
    last: float
    heights: Floats
    is_thinned: bool = False


def chart(figure: Figure) -> Chart | None:
    if not (figure.is_drawable and _has_room_for_a_hair(*figure.span)):
        return None
    figure = figure.with_limit_as_line()
    (start, end), scale = figure.span, figure.scale()
    foremost_first = sorted(
        zip(figure.colours(len(_COLOURS)), figure.lines, strict=True), key=lambda one: one[0] is None
    )
    curves = [one for colour, line in foremost_first[::-1] for one in _strokes(line, _look(colour)[0], figure)]
    values = np.concatenate([one.heights for one in curves])
    is_logarithmic = scale.unit is not None and scale.low >= 0 and bool((values > 0).any())

    def shown(heights: Floats) -> Floats:
        heights = heights.clip(scale.low, scale.high)
        return np.log10(np.maximum(heights, values[values > 0].min())) if is_logarithmic else heights

    lowest, highest = float(shown(values).min()), float(shown(values).max())
    padding = (highest - lowest) / 20 or abs(lowest) / 10 or 1
    bottom, top = lowest - padding, highest + 2 * padding
    marks, mark_key = _marks(figure, bottom, top)
    strokes = [*marks, *(one._replace(heights=shown(one.heights)) for one in curves)]
    unit, in_units = (1000, ", in thousands") if end >= _LONGEST_TICK else (1, "")
    notes = [
        *[f"{'mean' if figure.rising else 'highest'} in each stretch"] * any(one.is_thinned for one in curves),
        *["flat at the edge: off the scale"] * bool(((values < scale.low) | (values > scale.high)).any()),
    ]
    title = figure.x_name + in_units + (f" ({'; '.join(notes)})" if notes else "")
    config = {
        "xyChart": {"width": 760, "height": 260},
        "themeVariables": {"xyChart": {"plotColorPalette": ", ".join(one.colour for one in strokes)}},
    }
    lines = ["```mermaid", f"%%{{init: {json.dumps(config)}}}%%", "xychart-beta"]
    lines.append(f'  y-axis "{"log10 of " * is_logarithmic}{figure.y_name}" {_plain(bottom)} --> {_plain(top)}')
    for one in strokes:
        last = max(one.last, one.first + _HAIR * (end - start))
        lines += [f"  x-axis {_range(one.first / unit, last / unit)}", f"  line [{','.join(map(_plain, one.heights))}]"]
    lines += [f'  x-axis "{title}" {_range(start / unit, end / unit)}', "```"]
    key = [(_look(colour)[1], label) for colour, label in figure.legend(len(_COLOURS))]
    return Chart("\n".join(lines), [*key, *mark_key])


def _has_room_for_a_hair(start: float, end: float) -> bool:
    """Not where steps are so large, or so close together, that they would be written alike."""
    return end < _LARGEST and _HAIR * (end - start) > _FINEST * max(1, abs(start), abs(end))


def _look(colour: int | None) -> tuple[str, str]:
    return _MUTED if colour is None else _COLOURS[colour]


def _stretches_of(chosen: Mask) -> list[slice]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    joined = edges if len(edges) <= 2 * _MOST_PIECES else [edges[0], edges[-1]]
    return list(map(slice, joined[::2], joined[1::2]))


def _strokes(line: Line, colour: str, figure: Figure) -> Iterator[_Stroke]:
    """A short, evenly logged piece is drawn reading by reading. Any other is cut into even stretches."""
    start, end = figure.span
    for piece in map(line.select, _stretches_of(np.isfinite(line.value))):
        piece = piece.select(np.isfinite(piece.value))
        first, last, gaps = float(piece.x[0]), float(piece.x[-1]), np.diff(piece.x)
        count = max(3, round(_MOST_POINTS * (last - first) / (end - start)))
        if len(piece.x) <= _MOST_POINTS and np.allclose(gaps, gaps[:1]):
            yield _Stroke(colour, first, last, piece.value if len(gaps) else piece.value.repeat(2))
            continue
        trace = thin(piece.x, piece.value, count, (first, last))
        # The best reward of each stretch would hide a fall.
        heights = np.interp(np.arange(count), trace.bucket, trace.mean if figure.rising else trace.high)
        yield _Stroke(colour, first, last, heights, is_thinned=True)


def _marks(figure: Figure, bottom: float, top: float) -> tuple[list[_Stroke], list[tuple[str, str]]]:
    """Upright lines at restarts and onsets, and a bracket along the top where the curve is NaN."""
    strokes, key = [], []
    upright: Sequence[tuple[tuple[str, str], str, Sequence[float]]]
    upright = ((_RESTART, "restart", figure.restarts), (_ONSET, "onset", figure.onsets))
    for (colour, emoji), meaning, places in upright:
        strokes += [_Stroke(colour, x, x, np.array([bottom, top, top])) for x in places]
        where = f" at {figure.x_name.partition(',')[0]} {step_label(places[0])}" if len(places) == 1 else ""
        key += [(emoji, meaning + where)] if places else []
    lost = [line.x[part] for line in figure.lines for part in _stretches_of(~np.isfinite(line.value))]
    dip = top - (top - bottom) / 20
    strokes += [_Stroke(_NAN[0], x[0], x[-1], np.full(3, top)) for x in lost]
    strokes += [_Stroke(_NAN[0], x[0], x[0], np.array([dip, top, top])) for x in lost]
    return strokes, key + [(_NAN[1], "at the top: NaN or infinite")] * bool(lost)


def _range(first: float, last: float) -> str:
    return f"{_plain(first, 15)} --> {_plain(last, 15)}"


def _plain(value: float, digits: int = 5) -> str:
    """Mermaid takes no exponents."""
    return np.format_float_positional(
        float(np.clip(value, -_LARGEST, _LARGEST).round(15)), digits, fractional=False, trim="-"
    )
