"""One self-contained page with interactive plots. Its scripts draw them from the data embedded here."""

from __future__ import annotations

from loss_doctor.display.wording import number
from loss_doctor.model.results import Diagnosis, Outcome, run_of
from loss_doctor.reports import Screen
from loss_doctor.reports.base import headline, ranked, tally
from loss_doctor.reports.html.page import badge, document, number_cell, sortable, subject_of, tag
from loss_doctor.reports.html.sections import comparison_table, link, sections
from loss_doctor.reports.paths import shortened

_POINTS = 60_000  # in all plots together, at some 15 bytes each
_MOST_OPEN = 10
_LONGEST_NAME = 44  # in the table; a run's section has it in full
_COLUMNS = (
    ("Verdict", False),
    ("Run", False),
    ("Worst finding", False),
    ("Readings", True),
    ("First loss", True),
    ("Last loss", True),
)


def render(outcome: Outcome, screen: Screen) -> str:
    runs = ranked(outcome)
    made = sections(runs, _POINTS, _MOST_OPEN)
    names = shortened([one.name for one in runs], _LONGEST_NAME)
    rows = [
        _row(place, one, link(place, name, made)) for place, (one, name) in enumerate(zip(runs, names, strict=True))
    ]
    body = [
        sortable(_COLUMNS, rows) if len(runs) > 1 else "",
        comparison_table(runs, named=True) if len(runs) > 1 else "",
        *(tag("p", f"Not judged: {error.message}", "incident error") for error in outcome.errors),
        *made.html.values(),
    ]
    return document(subject_of(outcome), f"lossdoctor: {tally(outcome)}", body, made.plots)


def _row(place: int, run: Diagnosis, name: str) -> str:
    series = run_of(run).loss or run_of(run).leading
    losses = (run.loss.first, run.loss.last) if run.loss else (None, None)
    cells = (
        f'<td data-sort="{place}">{badge(run.status)}</td>',
        f'<td class="name">{name}</td>',
        tag("td", headline(run)),
        number_cell(f"{len(series or ()):,}", len(series or ())),
        *(number_cell("" if loss is None else number(loss), loss) for loss in losses),
    )
    return f"<tr>{''.join(cells)}</tr>"
