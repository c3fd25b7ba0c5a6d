"""A sweep on entry page. The plot stays in view above the table, and a row and its curve highlight each other."""

from __future__ import annotations

from loss_doctor.display.wording import listed
from loss_doctor.model.ranking import Entry, Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.base import STATUSES_WORST_FIRST
from loss_doctor.reports.html.page import badge, document, escape, number_cell, plot_box, sortable, subject_of, tag
from loss_doctor.reports.html.plots import figures_data
from loss_doctor.reports.html.sections import Sections, link, sections
from loss_doctor.reports.ranking import base

_MOST_SETTINGS = 30
# A point takes some 15 bytes of the page. Those of the sweep's plot are all redrawn as the pointer moves.
_POINTS_OF_THE_SWEEP, _POINTS_OF_SINGLE_RUNS = 24_000, 30_000
_VERDICT_ORDER = (STATUSES_WORST_FIRST[0], "stalled", *STATUSES_WORST_FIRST[1:])


def render(sweep: Sweep, screen: Screen) -> str:
    ranking = sweep.ranking
    title = f"lossdoctor: {base.title(sweep)}"
    subject = f"Sweep {subject_of(sweep)}"
    errors = [tag("p", f"Not judged: {error.message}", "incident error") for error in sweep.errors]
    if not ranking.runs:
        return document(subject, title, errors, [])
    names = base.short_names(ranking)
    hidden = ranking.columns[_MOST_SETTINGS:]
    stalled = {rank: base.STALLED_NOTE for rank, entry in enumerate(ranking.runs) if entry.stalled}
    diagnoses = [entry.diagnosis for entry in ranking.runs]
    run_sections = sections(diagnoses, _POINTS_OF_SINGLE_RUNS, most_open=0, stalled=stalled)
    figure = base.figure(ranking, dict(enumerate(names)), name_all=True)
    plot = figures_data([figure], _POINTS_OF_THE_SWEEP, has_rows=True)
    body = (
        f"<p><b>Best:</b> {escape(base.winner_sentence(ranking, names[0]))}</p>",
        *(f"<p><b>Pattern:</b> {escape(pattern.message)}.</p>" for pattern in ranking.patterns),
        *(tag("p", note, "quiet") for note in base.notes_of(ranking)),
        tag("p", "The curves are of the training loss.", "quiet") if ranking.draws_training_loss else "",
        plot_box(len(run_sections.plots)) if plot else "",
        _table(ranking, names, run_sections),
        tag("p", f"Not shown: {listed(hidden)}. The JSON report has them.", "quiet") if hidden else "",
        *(tag("p", notice, "quiet") for notice in base.notices_of(sweep)),
        *errors,
        *run_sections.html.values(),
    )
    return document(subject, title, body, [*run_sections.plots, plot])


def _table(ranking: Ranking, names: list[str], run_sections: Sections) -> str:
    settings = ranking.columns[:_MOST_SETTINGS]
    is_numeric = {key: any(type(entry.settings.get(key)) in (int, float) for entry in ranking.runs) for key in settings}
    columns = [("Rank", False), ("Verdict", False), ("Run", False), (f"Best {base.metric_name(ranking)}", True)]
    columns += [(ranking.unit.title(), True), *is_numeric.items(), ("Remarks", False)]
    rows = [
        _row(rank, link(rank, name, run_sections), entry, is_numeric)
        for rank, (name, entry) in enumerate(zip(names, ranking.runs, strict=True))
    ]
    return sortable(columns, rows)


def _row(rank: int, name_html: str, entry: Entry, is_numeric: dict[str, bool]) -> str:
    verdict = base.verdict_of(entry)
    settings = ((base.setting_cell(entry, key), entry.settings.get(key), is_numeric[key]) for key in is_numeric)
    cells = (
        f'<td data-sort="{rank}"><label><input type="checkbox"> {rank + 1:,}</label></td>',
        f'<td data-sort="{_VERDICT_ORDER.index(verdict)}">{badge(verdict)}</td>',
        f'<td class="name">{name_html}</td>',
        *map(number_cell, base.best_cells(entry), (entry.best, entry.best_step)),
        *(number_cell(text, value) if numeric else tag("td", text) for text, value, numeric in settings),
        tag("td", base.remark(entry)),
    )
    return f'<tr data-line="{rank}">{"".join(cells)}</tr>'
