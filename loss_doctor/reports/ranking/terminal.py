"""A sweep in a terminal: the answers, the curves, then the table."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from loss_doctor.display.wording import counted, listed
from loss_doctor.model.ranking import Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.ranking import base
from loss_doctor.reports.terminal_page import COLOURS, Cell, Page

_MOST_ROWS, _MOST_CURVES = 40, 8  # what stays readable on a screen
_PLOT_ROWS = 11
_WIDEST_CELL, _WIDEST_TITLE = 16, 24  # of a setting, so that one cannot crowd out the others
_GAP = 2  # columns that `Page` leaves between those of a table
_NUMBER_COLUMNS = (0, 3, 4)  # rank, best value and its step
_ELLIPSIS = "..."
_COLOURS = COLOURS | {"stalled": "red"}


def render(sweep: Sweep, screen: Screen) -> str:
    ranking = sweep.ranking
    if not ranking.runs:
        return ""
    page = Page(screen)
    names = base.short_names(ranking)
    page.paragraph((base.title(sweep), "bold"))
    page.line()
    page.paragraph(("Best: ", "bold green"), base.winner_sentence(ranking, names[0]))
    for pattern in ranking.patterns:
        page.paragraph(("Pattern: ", "bold red"), f"{pattern.message}.")
    for note in base.notes_of(ranking):
        page.paragraph(("Note: ", "bold"), note)
    labels = {rank: names[rank] for rank in base.ranks_to_show(ranking, _MOST_CURVES)}
    page.plot(base.figure(ranking, labels), _PLOT_ROWS)
    page.line()
    ranks = base.ranks_to_show(ranking, _MOST_ROWS)
    hidden_settings = _table(page, ranking, ranks, names)

    left_out = []
    if len(ranks) < len(names):
        left_out.append(counted(len(names) - len(ranks), "run"))
    if hidden_settings:
        left_out.append(listed(hidden_settings))
    footnotes = [f"Not shown: {'; '.join(left_out)}. The HTML and JSON reports have more."] if left_out else []
    footnotes += [f"note: {notice}" for notice in base.notices_of(sweep)]
    if footnotes:
        page.line()
    for footnote in footnotes:
        page.paragraph((footnote, "dim"))
    return page.text()


def _table(page: Page, ranking: Ranking, ranks: list[int], names: list[str]) -> Sequence[str]:
    """Prints the runs at these ranks with as many settings as fit, and returns the settings that found no room."""
    entries = [ranking.runs[rank] for rank in ranks]
    bests, steps = zip(*map(base.best_cells, entries), strict=True)
    columns = [
        ["#", *(f"{rank + 1:,}" for rank in ranks)],
        ["run", *shortened([names[rank] for rank in ranks], page.screen.width // 3)],
        ["verdict", *map(base.verdict_of, entries)],
        ["best", *bests],
        [ranking.unit, *steps],
    ]
    room = page.screen.width - sum(map(_width, columns))
    remarks = [base.remark(entry) for entry in entries]
    brief_remarks = [remark.partition(" at ")[0] for remark in remarks]
    hidden: Sequence[str] = ()
    for index, setting in enumerate(ranking.columns):
        title = setting if len(setting) <= _WIDEST_TITLE else _ELLIPSIS + setting[len(_ELLIPSIS) - _WIDEST_TITLE :]
        column = [title, *(_cut(base.setting_cell(entry, setting), _WIDEST_CELL) for entry in entries)]
        # The first setting matters more than the remarks do.
        kept_for_remarks = max(map(len, brief_remarks)) if index > 0 else 0
        if _width(column) > room - kept_for_remarks:
            hidden = ranking.columns[index:]
            break
        columns.append(column)
        room -= _width(column)
    if max(map(len, remarks)) > room:
        remarks = brief_remarks
    if room > len(_ELLIPSIS):
        columns.append(["", *(_cut(remark, room) for remark in remarks)])

    titles, *rows = zip(*columns, strict=True)
    coloured: list[list[Cell]] = [
        [rank, run, (verdict, _COLOURS[verdict]), *rest] for rank, run, verdict, *rest in rows
    ]
    page.table_of_whole_cells(titles, coloured, _NUMBER_COLUMNS)
    return hidden


def _width(column: list[str]) -> int:
    return max(map(cell_len, column)) + _GAP


def _cut(text: str, room: int) -> str:
    return text if cell_len(text) <= room else set_cell_size(text, room - len(_ELLIPSIS)) + _ELLIPSIS
