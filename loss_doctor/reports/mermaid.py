"""A plot that GitHub draws from the Markdown itself, since it strips images that are not attached files."""

from __future__ import annotations

import json

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Run
from loss_doctor.reports.traces import Axis, Scale, leading, thin

_POINTS = 90
_LEAST_CONTEXT = 40  # readings on either side of an onset
_ONSET, _NAN, _LOSS = "#f0a020", "#e5534b", "#3b82f6"
_CONFIG = json.dumps(
    {
        "xyChart": {"width": 760, "height": 260},
        "themeVariables": {"xyChart": {"plotColorPalette": f"{_LOSS}, {_ONSET}, {_NAN}"}},
    }
)


def chart(run: Run, onset: int | None, close_up: bool = False) -> str:
    """Holds no text from the log. Mermaid has no gaps, marks or log scale, so lines of ours stand in for each."""
    series = leading(run)
    if series is None or len(series) < 2:
        return ""
    reach = max(_LEAST_CONTEXT, len(series) // 20)
    shown = slice(max(0, onset - reach), onset + 2 * reach) if close_up and onset is not None else slice(None)
    axis = Axis.of(run)
    x = axis.positions[shown]
    trace = thin(x, series.value[shown], _POINTS)
    known = np.isfinite(trace.high)
    if not known.any() or x[0] == x[-1]:
        return ""
    is_reward = series is not run.loss
    name = "reward" if is_reward else "loss"
    scale, every = Scale.fitting(trace, linear=is_reward), np.arange(_POINTS)
    logarithmic = scale.unit is not None and scale.low >= 0
    # The best reward of each stretch would hide a fall.
    heights = (trace.mean if is_reward else trace.high)[known]
    if logarithmic:
        heights = np.log10(np.maximum(heights, heights[heights > 0].min()))
    line = np.interp(every, trace.bucket[known], heights)
    padding = float(np.ptp(line)) / 20 or abs(float(line[0])) / 10 or 1
    # The onset is a tick in a lane below the curve, where it cannot hide a spike.
    bottom, lane, top = line.min() - 3 * padding, line.min() - padding / 2, line.max() + padding
    lost = np.interp(every, trace.bucket, ~known) == 1
    broken = lost | np.isin(every, trace.bucket[trace.broken])
    at_onset = every == (
        -1 if onset is None else round((axis.positions[onset] - x[0]) / (x[-1] - x[0]) * (_POINTS - 1))
    )
    legend = [
        f"{'mean' if is_reward else 'highest'} {name} in each stretch" if len(x) > _POINTS else name,
        *["orange tick: onset"] * at_onset.any().item(),
        *["red at the top: NaN"] * broken.any().item(),
    ]
    lines = (
        "```mermaid",
        f"%%{{init: {_CONFIG}}}%%",
        "xychart-beta",
        f'  x-axis "{axis.name} ({"; ".join(legend)})" {_plain(x[0], 12)} --> {_plain(x[-1], 12)}',
        f'  y-axis "{"log10 of loss" if logarithmic else name}" {_plain(bottom)} --> {_plain(top)}',
        f"  line {_list(np.where(broken, top, line))}",
        f"  line {_list(np.where(at_onset, lane, bottom))}",
        *[f"  line {_list(np.where(broken, top, bottom))}"] * bool(broken.any()),
        "```",
    )
    return "\n".join(lines)


def _plain(value: float, digits: int = 5) -> str:
    """Mermaid takes no exponents."""
    return np.format_float_positional(float(np.clip(value, -1e20, 1e20).round(15)), digits, fractional=False, trim="-")


def _list(values: Floats) -> str:
    return f"[{','.join(map(_plain, values))}]"
