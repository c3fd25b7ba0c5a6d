"""A figure drawn in characters: braille dots, or ASCII where the terminal has no more."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from rich.text import Text

from loss_doctor.display.wording import number, step_label
from loss_doctor.model.arrays import Mask
from loss_doctor.reports import Screen
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.traces import Scale, Trace

ROWS = 9
_WIDEST = 100
_BRAILLE_BLANK = 0x2800
_BRAILLE_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_COLOURS = ("cyan", "green", "magenta", "yellow", "blue", "red")
_MARKS, _MUTED_MARK = "*o+#=~", "."  # for lines that no colour tells apart
_DOT_SPACING = 2  # of a muted line, which must read as another line without colour too


def draw(figure: Figure, screen: Screen, rows: int = ROWS) -> list[Text]:
    if not figure.is_drawable:
        return []
    figure = figure.with_limit_as_line()
    scale, (start, end) = figure.scale(), figure.span
    labels = {row: number(scale.value_at(1 - row / (rows - 1))) for row in (0, rows // 2, rows - 1)}
    margin = max(map(len, labels.values())) + 2
    columns = max(10, min(screen.width, _WIDEST) - margin - 3)
    across = 2 if screen.unicode else 1
    traces = figure.traces(columns * across)

    tick, wall, corner, floor, onset, restart = "┤│└─▲◀" if screen.unicode else "+|+-^<"
    lines = [
        Text.assemble((f"{labels.get(n, ''):>{margin}} {tick if n in labels else wall}", "dim"), row)
        for n, row in enumerate(_canvas(figure, traces, scale, (rows, columns), screen))
    ]
    broken = np.isin(np.arange(columns), np.concatenate([trace.bucket[trace.broken] for trace in traces]) // across)
    if broken.any():
        marks = "".join(" x"[mark] for mark in broken.tolist()).rstrip()
        lines.insert(0, Text.assemble((f"{'NaN':>{margin}} {wall}", "dim"), (marks, "red")))
    signs = {
        round((x - start) / (end - start) * (columns * across - 1)) // across: sign
        for sign, places in (((restart, "bold"), figure.restarts), ((onset, "bold red"), figure.onsets))
        for x in places
    }
    lines.append(
        Text.assemble(
            (f"{'':>{margin}} {corner}", "dim"),
            *(signs.get(n, (floor, "dim")) for n in range(columns)),
        )
    )
    first, last = step_label(start), step_label(end)
    title = figure.x_name if figure.y_name == "loss" else f"{figure.y_name} by {figure.x_name}"
    used = {sign for sign, _ in signs.values()}
    keys = [f"{sign} {meaning}" for sign, meaning in ((onset, "onset"), (restart, "restart")) if sign in used]
    caption = ", ".join((title, *["values on a log scale"] * bool(scale.unit), *keys))
    lines.append(Text(f"{'':>{margin + 2}}{first}{caption:^{max(0, columns - len(first) - len(last))}}{last}", "dim"))
    return [*lines, *(Text(" " * (margin + 2)) + line for line in _legend(figure, columns, screen))]


def _look(colour: int | None, screen: Screen) -> tuple[str | None, str]:
    """The character that a line is drawn with, or None for braille, and its style."""
    if colour is None:
        return None if screen.unicode else _MUTED_MARK, "dim"
    return None if screen.unicode and (screen.colour or colour == 0) else _MARKS[colour], _COLOURS[colour]


def _canvas(figure: Figure, traces: list[Trace], scale: Scale, size: tuple[int, int], screen: Screen) -> Iterator[Text]:
    """A character has one colour, so each goes to the foremost line that crosses it."""
    (rows, columns), (across, down) = size, (2, 4) if screen.unicode else (1, 1)
    colours = figure.colours(len(_COLOURS))
    layers: dict[int | None, Mask] = {}
    for colour, trace in zip(colours, traces, strict=True):
        layers[colour] = layers.get(colour, False) | _dots(trace, scale, columns * across, rows * down)
    codes, styles = np.full(size, ord(" ")), np.full(size, "", object)
    for colour in sorted(layers, key=lambda colour: colour is None)[::-1]:
        (mark, style), dots = _look(colour, screen), layers[colour]
        if colour is None and screen.unicode:
            dots = dots & (np.arange(columns * across) % _DOT_SPACING == 0)
        patterns = (dots.reshape(rows, down, columns, across) * _BRAILLE_DOTS[:down, None, :across]).sum(axis=(1, 3))
        codes = np.where(patterns, ord(mark) if mark else _BRAILLE_BLANK + patterns, codes)
        styles[patterns > 0] = style
    for row_codes, row_styles in zip(codes.tolist(), styles.tolist(), strict=True):
        row = Text.assemble(*zip(map(chr, row_codes), row_styles, strict=True))
        row.rstrip()
        yield row


def _dots(trace: Trace, scale: Scale, width: int, height: int) -> Mask:
    """Each column spans its bucket's extremes. Sparse readings are joined by a line."""
    low, high = np.full(width, np.nan), np.full(width, np.nan)
    low[trace.bucket], high[trace.bucket] = scale.share(trace.low), scale.share(trace.high)
    if len(trace.bucket):
        between = np.setdiff1d(np.arange(trace.bucket[0], trace.bucket[-1]), trace.bucket)
        low[between] = high[between] = np.interp(between, trace.bucket, scale.share(trace.mean))
    # Reach towards the column before, so that a steep curve has no holes.
    low[1:], high[1:] = (
        np.where(high[:-1] < low[1:], high[:-1], low[1:]),
        np.where(low[:-1] > high[1:], low[:-1], high[1:]),
    )
    level = np.arange(height)[::-1, None]
    return np.asarray((level >= np.round(low * (height - 1))) & (level <= np.round(high * (height - 1))))


def _legend(figure: Figure, room: int, screen: Screen) -> list[Text]:
    entries = figure.legend(len(_COLOURS))
    if len(entries) == 1 and figure.y_name != "value" and not figure.lines[0].is_mean:
        return []  # the caption names it
    labels = shortened([label for _, label in entries], room - len("** "))
    lines: list[Text] = []
    for (colour, _), label in zip(entries, labels, strict=True):
        mark, style = _look(colour, screen)
        sample = 2 * (mark or ("⠂" if colour is None else "⠒"))
        entry = Text.assemble(
            (sample, style), " ", label if screen.unicode else label.encode("ascii", "replace").decode()
        )
        if lines and (joined := lines[-1] + "   " + entry).cell_len <= room:
            lines[-1] = joined
        else:
            lines.append(entry)
    return lines
