"""A sweep in a terminal: the answers, the curves, then the table."""

from __future__ import annotations

from rich.cells import cell_len, set_cell_size

from loss_doctor.display.wording import counted, listed
from loss_doctor.model.ranking import Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.ranking import base
from loss_doctor.reports.terminal import COLOURS, Page

_MOST_ROWS, _MOST_CURVES, _PLOT_ROWS = 40, 8, 11
_WIDEST_CELL, _WIDEST_HEAD = 16, 24
_GAP = "  "
_COLOURS = COLOURS | {"stalled": "red"}


def render(sweep: Sweep, screen: Screen) -> str:
    page, ranking = Page(screen), sweep.ranking
    if not ranking.runs:
        return ""
    names = base.short_names(ranking)
    page.paragraph((base.title(sweep), "bold"))
    page.line()
    page.paragraph(("Best: ", "bold green"), base.winner(ranking, names[0]))
    for pattern in ranking.patterns:
        page.paragraph(("Pattern: ", "bold red"), f"{pattern.message}.")
    for note in base.notes_of(ranking):
        page.paragraph(("Note: ", "bold"), note)
    page.plot(base.figure(ranking, {place: names[place] for place in base.picked(ranking, _MOST_CURVES)}), _PLOT_ROWS)
    page.line()
    places = base.picked(ranking, _MOST_ROWS)
    hidden = _table(page, ranking, places, names)
    left_out = [counted(len(names) - len(places), "run")] * (len(places) < len(names)) + [listed(hidden)] * bool(hidden)
    footnotes = [f"Not shown: {'; '.join(left_out)}. The HTML and JSON reports have more."] * bool(left_out)
    if footnotes := footnotes + [f"note: {notice}" for notice in base.notices_of(sweep)]:
        page.line()
    for footnote in footnotes:
        page.paragraph((footnote, "dim"))
    return page.text()


def _table(page: Page, ranking: Ranking, places: list[int], names: list[str]) -> list[str]:
    """Returns the settings that found no room."""
    entries, width = [ranking.runs[place] for place in places], page.screen.width
    bests, steps = zip(*map(base.best_cells, entries), strict=True)
    verdicts = ["verdict", *map(base.verdict_of, entries)]
    columns = [
        _aligned(["#", *(f"{place + 1:,}" for place in places)], right=True),
        _aligned(["run", *shortened([names[place] for place in places], width // 3)]),
        _aligned(verdicts),
        _aligned(["best", *bests], right=True),
        _aligned([ranking.unit, *steps], right=True),
    ]
    remarks = ["", *map(base.remark, entries)]
    brief = [remark.partition(" at ")[0] for remark in remarks]
    room = width - sum(cell_len(column[0] + _GAP) for column in columns)
    hidden: list[str] = []
    for count, name in enumerate(ranking._columns):
        cells = (_cut(base.setting_text_of(entry, name), _WIDEST_CELL) for entry in entries)
        column = _aligned([name if len(name) <= _WIDEST_HEAD else f"...{name[3 - _WIDEST_HEAD :]}", *cells])
        # The first setting matters more than the remarks do.
        if hidden or cell_len(column[0] + _GAP) > room - (max(map(len, brief)) if count else 0):
            hidden.append(name)
            continue
        columns.append(column)
        room -= cell_len(column[0] + _GAP)
    remarks = remarks if max(map(len, remarks)) <= room else brief
    for verdict, remark, row in zip(verdicts, remarks, zip(*columns, strict=True), strict=True):
        style = "" if verdict in _COLOURS else "dim"
        rest = _GAP.join((*row[3:], _cut(remark, room) if room > len("...") else "")).rstrip()
        page.paragraph((_GAP.join((*row[:2], "")), style), (row[2], _COLOURS.get(verdict, style)), (_GAP + rest, style))
    return hidden


def _aligned(cells: list[str], right: bool = False) -> list[str]:
    width = max(map(cell_len, cells))
    return [cell.rjust(width) if right else set_cell_size(cell, width) for cell in cells]


def _cut(text: str, room: int) -> str:
    return text if cell_len(text) <= room else f"{set_cell_size(text, room - len('...'))}..."
