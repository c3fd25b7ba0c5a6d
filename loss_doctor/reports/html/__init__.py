"""One self-contained page with interactive plots. Its scripts draw them from the data embedded here."""

from __future__ import annotations

from loss_doctor.display.wording import number
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import headline, reading_count, status_counts, worst_first
from loss_doctor.reports.html.page import badge, document, number_cell, sortable, subject_of, tag
from loss_doctor.reports.html.sections import comparison_table, link, sections
from loss_doctor.reports.paths import shortened

_POINTS = 60_000  # in all plots together, at some 15 bytes each
_MOST_OPEN = 10  # sections; the others are drawn only when they are opened
_LONGEST_NAME = 44  # in the table; a run's section has it in full
# Each title, and whether its column holds numbers.
_COLUMNS = (
    ("Verdict", False),
    ("Run", False),
    ("Worst finding", False),
    ("Readings", True),
    ("First loss", True),
    ("Last loss", True),
)


def render(outcome: Outcome, screen: Screen) -> str:
    runs = worst_first(outcome)
    run_sections = sections(runs, _POINTS, _MOST_OPEN)
    names = shortened([run.name for run in runs], _LONGEST_NAME)
    rows = [_row(index, run, link(index, names[index], run_sections)) for index, run in enumerate(runs)]
    body = [
        sortable(_COLUMNS, rows) if len(runs) > 1 else "",
        comparison_table(runs, with_names=True) if len(runs) > 1 else "",
        *(tag("p", f"Not judged: {error.message}", "incident error") for error in outcome.errors),
        *run_sections.html.values(),
    ]
    return document(subject_of(outcome), f"lossdoctor: {status_counts(outcome)}", body, run_sections.plots)


def _row(index: int, run: Diagnosis, name_html: str) -> str:
    readings = reading_count(run)
    losses = (run.loss.first, run.loss.last) if run.loss else (None, None)
    cells = (
        f'<td data-sort="{index}">{badge(run.status)}</td>',
        f'<td class="name">{name_html}</td>',
        tag("td", headline(run)),
        number_cell(f"{readings:,}", readings),
        *(number_cell("" if loss is None else number(loss), loss) for loss in losses),
    )
    return f"<tr>{''.join(cells)}</tr>"
