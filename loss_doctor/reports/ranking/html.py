"""A sweep on one page. The plot stays in view above the table, and a row and its curve highlight each other."""

from __future__ import annotations

from loss_doctor.display.wording import listed
from loss_doctor.model.ranking import Entry, Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.base import STANDINGS
from loss_doctor.reports.html.page import badge, document, escape, number_cell, plot_box, sortable, subject_of, tag
from loss_doctor.reports.html.plots import figures_data
from loss_doctor.reports.html.sections import Sections, link, sections
from loss_doctor.reports.ranking import base

_MOST_COLUMNS = 30
# At some 15 bytes each. The first are all redrawn as the pointer moves.
_POINTS_OF_THE_SWEEP, _POINTS_OF_SINGLE_RUNS = 24_000, 30_000
_WORST_FIRST = (STANDINGS[0], "stalled", *STANDINGS[1:])


def render(sweep: Sweep, screen: Screen) -> str:
    ranking, title = sweep.ranking, f"lossdoctor: {base.title(sweep)}"
    subject = f"Sweep {subject_of(sweep)}"
    errors = [tag("p", f"Not judged: {error.message}", "incident error") for error in sweep.errors]
    if not ranking.runs:
        return document(subject, title, errors, [])
    names, hidden = base.short_names(ranking), ranking._columns[_MOST_COLUMNS:]
    stalled = {place: base.STALLED for place, entry in enumerate(ranking.runs) if entry.stalled}
    made = sections([entry._diagnosis for entry in ranking.runs], _POINTS_OF_SINGLE_RUNS, 0, stalled)
    figure = base.figure(ranking, dict(enumerate(names)), name_all=True)
    plot = figures_data([figure], _POINTS_OF_THE_SWEEP, has_rows=True)
    body = (
        f"<p><b>Best:</b> {escape(base.winner(ranking, names[0]))}</p>",
        *(f"<p><b>Pattern:</b> {escape(pattern.message)}.</p>" for pattern in ranking.patterns),
        *(tag("p", note, "quiet") for note in base.notes_of(ranking)),
        tag("p", "The curves are of the training loss.", "quiet") if ranking._draws_training_loss else "",
        plot_box(len(made.plots)) if plot else "",
        _table(ranking, names, made),
        tag("p", f"Not shown: {listed(hidden)}. The JSON report has them.", "quiet") if hidden else "",
        *(tag("p", notice, "quiet") for notice in base.notices_of(sweep)),
        *errors,
        *made.html.values(),
    )
    return document(subject, title, body, [*made.plots, plot])


def _table(ranking: Ranking, names: list[str], made: Sections) -> str:
    settings = ranking._columns[:_MOST_COLUMNS]
    is_numeric = {key: any(type(one.settings.get(key)) in (int, float) for one in ranking.runs) for key in settings}
    columns = [("Rank", False), ("Verdict", False), ("Run", False), (f"Best {base.measure_of(ranking)}", True)]
    columns += [(ranking.unit.title(), True), *is_numeric.items(), ("Remarks", False)]
    rows = [
        _row(place, link(place, name, made), entry, is_numeric)
        for place, (name, entry) in enumerate(zip(names, ranking.runs, strict=True))
    ]
    return sortable(columns, rows)


def _row(place: int, name: str, entry: Entry, is_numeric: dict[str, bool]) -> str:
    verdict = base.verdict_of(entry)
    settings = ((base.setting_text_of(entry, key), entry.settings.get(key), is_numeric[key]) for key in is_numeric)
    cells = (
        f'<td data-sort="{place}"><label><input type="checkbox"> {place + 1:,}</label></td>',
        f'<td data-sort="{_WORST_FIRST.index(verdict)}">{badge(verdict)}</td>',
        f'<td class="name">{name}</td>',
        *map(number_cell, base.best_cells(entry), (entry.best, entry.best_step)),
        *(number_cell(text, value) if numeric else tag("td", text) for text, value, numeric in settings),
        tag("td", base.remark(entry)),
    )
    return f'<tr data-line="{place}">{"".join(cells)}</tr>'
