"""A diff for a terminal: the grade, why, the curves, and what changed."""

from __future__ import annotations

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import TITLES, changes, figures, gap_rows, gate_sentence, overview, remarks
from loss_doctor.reports.terminal_page import Page

_ROWS = 7  # of each plot, so that both stay on the screen with the grade


def render(outcome: DiffOutcome, screen: Screen) -> str:
    diff = outcome.diff
    if diff is None:
        return ""
    page = Page(screen)
    colour = "green" if diff.meets(outcome.required) else "red"
    page.paragraph(
        (f"{diff.old} -> {diff.new}", "bold"), "   ", (diff.grade.upper(), f"bold {colour}"), "   ", overview(diff)
    )
    page.paragraph(diff.summary, hanging=0)
    if diff.points_to:
        page.paragraph(("Look at: ", "green"), diff.points_to)
    if lines := changes(diff):
        page.line()
        page.paragraph(("What changed", "bold"))
        for line in lines:
            page.paragraph(line, indent=2)
    for figure in figures(diff):
        page.plot(figure, _ROWS)
    page.line()
    page.table([title.lower() for title in TITLES], gap_rows(diff), number_columns=range(1, len(TITLES)))
    page.line()
    for remark in (*remarks(outcome), gate_sentence(outcome)):
        page.paragraph((remark, "dim"))
    return page.text()
