"""The loss, or an RL run's reward, drawn in characters: braille dots, or ASCII where the terminal has no more."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from rich.text import Text

from loss_doctor.display.wording import number, step_label
from loss_doctor.model.run import Run
from loss_doctor.reports import Screen
from loss_doctor.reports.traces import Axis, Scale, Trace, leading, thin

_ROWS = 9
_WIDEST = 100
_BRAILLE_BLANK = 0x2800
_BRAILLE_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def plot(run: Run, onsets: Sequence[int], screen: Screen) -> list[Text]:
    series = leading(run)
    if series is None or len(series) < 2 or not np.isfinite(series.value).any():
        return []
    axis = Axis.of(run)
    is_reward = series is not run.loss
    scale = Scale.fitting(thin(axis.positions, series.value, 200), linear=is_reward)
    labels = {row: number(scale.value_at(1 - row / (_ROWS - 1))) for row in (0, _ROWS // 2, _ROWS - 1)}
    margin = max(map(len, labels.values())) + 2
    columns = max(10, min(screen.width, _WIDEST) - margin - 3)
    across, down = (2, 4) if screen.unicode else (1, 1)
    trace = thin(axis.positions, series.value, columns * across)
    cells = _dots(trace, scale, columns * across, _ROWS * down).reshape(_ROWS, down, columns, across)
    if screen.unicode:
        codes = (cells * _BRAILLE_DOTS[None, :, None, :]).sum(axis=(1, 3))
        rows = ["".join(chr(_BRAILLE_BLANK + code) if code else " " for code in row) for row in codes.tolist()]
    else:
        rows = ["".join(" *"[dot] for dot in row) for row in cells.reshape(_ROWS, columns).tolist()]

    tick, wall, corner, floor, onset = "┤│└─▲" if screen.unicode else "+|+-^"
    lines = [
        Text.assemble((f"{labels.get(n, ''):>{margin}} {tick if n in labels else wall}", "dim"), (row.rstrip(), "cyan"))
        for n, row in enumerate(rows)
    ]
    if trace.broken.any():
        marks = np.isin(np.arange(columns), trace.bucket[trace.broken] // across)
        lines.insert(
            0,
            Text.assemble(
                (f"{'NaN':>{margin}} {wall}", "dim"), ("".join(" x"[mark] for mark in marks.tolist()).rstrip(), "red")
            ),
        )
    span = axis.positions[-1] - axis.positions[0]
    marked = {
        round((axis.positions[index] - axis.positions[0]) / span * (columns * across - 1)) // across for index in onsets
    }
    lines.append(
        Text.assemble(
            (f"{'':>{margin}} {corner}", "dim"),
            *((onset, "bold red") if n in marked else (floor, "dim") for n in range(columns)),
        )
    )
    first, last = step_label(axis.positions[0]), step_label(axis.positions[-1])
    title = f"reward by {axis.name}" if is_reward else axis.name
    legend = ", ".join(filter(None, (title, scale.unit and "log scale", marked and f"{onset} onset")))  # type: ignore[arg-type]
    lines.append(Text(f"{'':>{margin + 2}}{first}{legend:^{max(0, columns - len(first) - len(last))}}{last}", "dim"))
    return lines


def _dots(trace: Trace, scale: Scale, width: int, height: int) -> np.typing.NDArray[np.int64]:
    """Each column spans its bucket's extremes. Sparse readings are joined by a line."""
    low, high = np.full(width, np.nan), np.full(width, np.nan)
    low[trace.bucket], high[trace.bucket] = scale.share(trace.low), scale.share(trace.high)
    between = np.setdiff1d(np.arange(trace.bucket[0], trace.bucket[-1]), trace.bucket)
    low[between] = high[between] = np.interp(between, trace.bucket, scale.share(trace.mean))
    # Reach towards the column before, so that a steep curve has no holes.
    low[1:], high[1:] = (
        np.where(high[:-1] < low[1:], high[:-1], low[1:]),
        np.where(low[:-1] > high[1:], low[:-1], high[1:]),
    )
    level = np.arange(height)[::-1, None]
    return np.asarray(((level >= np.round(low * (height - 1))) & (level <= np.round(high * (height - 1)))), np.int64)
