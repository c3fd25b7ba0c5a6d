"""A figure drawn in characters: braille dots, or ASCII where the terminal has no more."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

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
_MARKS = "*o+#=~"  # for lines that no colour tells apart
_LIGHT_MARKS = "*·+#=~"  # a noisy second curve, as a rule the training loss, must not drown the first
_MUTED_MARK = "."
_DOT_SPACING = 2  # of a muted line, which must read as another line without colour too


class _Glyphs(NamedTuple):
    """The characters of a plot's frame, and how many dots of a curve one character holds."""

    tick: str
    y_axis: str
    corner: str
    x_axis: str
    onset: str
    restart: str
    dots_across: int
    dots_down: int


_UNICODE = _Glyphs("┤", "│", "└", "─", "▲", "◀", dots_across=2, dots_down=4)
_ASCII = _Glyphs("+", "|", "+", "-", "^", "<", dots_across=1, dots_down=1)


def draw(figure: Figure, screen: Screen, rows: int = ROWS) -> list[Text]:
    """Returns the lines of a plot with its axes and legend, or none if there is nothing to draw."""
    if not figure.is_drawable:
        return []
    figure = figure.with_limit_as_line()
    glyphs = _glyphs(screen)
    scale = figure.scale()
    labels = {row: number(scale.value_at(1 - row / (rows - 1))) for row in (0, rows // 2, rows - 1)}
    margin = max(map(len, labels.values())) + 2
    columns = max(10, min(screen.width, _WIDEST) - margin - 3)
    traces = figure.traces(columns * glyphs.dots_across)

    def left_of_plot(label: str, glyph: str) -> tuple[str, str]:
        return f"{label:>{margin}} {glyph}", "dim"

    lines = []
    nan_buckets = np.concatenate([trace.bucket[trace.has_nan] for trace in traces])
    nan_columns = set((nan_buckets // glyphs.dots_across).tolist())
    crosses = "".join("x" if column in nan_columns else " " for column in range(columns)).rstrip()
    if crosses:
        lines.append(Text.assemble(left_of_plot("NaN", glyphs.y_axis), (crosses, "red")))
    for row, curves in enumerate(_canvas(figure, traces, scale, (rows, columns), screen)):
        edge = glyphs.tick if row in labels else glyphs.y_axis
        lines.append(Text.assemble(left_of_plot(labels.get(row, ""), edge), curves))
    marks = _axis_marks(figure, columns, glyphs)
    x_axis = (marks.get(column, (glyphs.x_axis, "dim")) for column in range(columns))
    lines.append(Text.assemble(left_of_plot("", glyphs.corner), *x_axis))

    indent = " " * (margin + 2)
    first, last = map(step_label, figure.span)
    caption = _caption(figure, scale, glyphs, {glyph for glyph, _ in marks.values()})
    room = max(0, columns - len(first) - len(last))
    fits = len(caption) + 2 <= room  # with a space on either side
    lines.append(Text(f"{indent}{first}{caption if fits else '':^{room}}{last}", "dim"))
    if not fits:
        lines += [Text(indent + part, "dim") for part in textwrap.wrap(caption, columns)]
    return [*lines, *(Text(indent) + line for line in _legend(figure, columns, screen))]


def _glyphs(screen: Screen) -> _Glyphs:
    return _UNICODE if screen.unicode else _ASCII


def _axis_marks(figure: Figure, columns: int, glyphs: _Glyphs) -> dict[int, tuple[str, str]]:
    """Returns the character and the style of each mark on the x axis, by column. An onset covers a restart."""
    start, end = figure.span
    marks = {}
    for mark, positions in (((glyphs.restart, "bold"), figure.restarts), ((glyphs.onset, "bold red"), figure.onsets)):
        for x in positions:
            dot = round((x - start) / (end - start) * (columns * glyphs.dots_across - 1))
            marks[dot // glyphs.dots_across] = mark
    return marks


def _caption(figure: Figure, scale: Scale, glyphs: _Glyphs, on_x_axis: set[str]) -> str:
    parts = [figure.x_name if figure.y_name == "loss" else f"{figure.y_name} by {figure.x_name}"]
    if scale.unit:
        parts.append("values on a log scale")
    if glyphs.onset in on_x_axis:
        parts.append(f"{glyphs.onset} onset")
    if glyphs.restart in on_x_axis:
        parts.append(f"{glyphs.restart} restart")
    return ", ".join(parts)


def _mark_and_style(colour: int | None, screen: Screen) -> tuple[str | None, str]:
    """Returns the character that a line is drawn with, or None for braille, and its style."""
    if colour is None:
        return None if screen.unicode else _MUTED_MARK, "dim"
    is_braille = screen.unicode and (screen.colour or colour == 0)
    return None if is_braille else (_LIGHT_MARKS if screen.unicode else _MARKS)[colour], _COLOURS[colour]


def _canvas(figure: Figure, traces: list[Trace], scale: Scale, size: tuple[int, int], screen: Screen) -> Iterator[Text]:
    """Yields the rows of the curves. A character has one colour, so each goes to the foremost line that crosses it."""
    rows, columns = size
    across, down = _glyphs(screen).dots_across, _glyphs(screen).dots_down
    layers: dict[int | None, Mask] = {}
    for colour, trace in zip(figure.colours(len(_COLOURS)), traces, strict=True):
        layers[colour] = layers.get(colour, False) | _dots(trace, scale, columns * across, rows * down)
    codes = np.full(size, ord(" "))
    styles = np.full(size, "", object)
    foremost_first = sorted(layers, key=lambda colour: colour is None)
    for colour in reversed(foremost_first):
        mark, style = _mark_and_style(colour, screen)
        dots = layers[colour]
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
    """Returns which dots a trace sets. Each column spans its bucket's extremes, and sparse readings are joined."""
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
    if len(entries) == 1 and figure.y_name != "value" and not figure.lines[0].is_mean and not figure.needs_legend:
        return []  # the caption names it
    labels = shortened([label for _, label in entries], room - len("** "))
    lines: list[Text] = []
    for (colour, _), label in zip(entries, labels, strict=True):
        mark, style = _mark_and_style(colour, screen)
        if mark is None:
            mark = "⠂" if colour is None else "⠒"
        if not screen.unicode:
            label = label.encode("ascii", "replace").decode()
        entry = Text.assemble((2 * mark, style), " ", label)
        joined = lines[-1] + "   " + entry if lines else None
        if joined is not None and joined.cell_len <= room:
            lines[-1] = joined
        else:
            lines.append(entry)
    return lines
