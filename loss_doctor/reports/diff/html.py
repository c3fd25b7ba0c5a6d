"""A diff as one page."""

from __future__ import annotations

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import TITLES, changes, figures, gate, overview, remarks, rows
from loss_doctor.reports.html.page import document, escape, plot_box, scrolling, tag
from loss_doctor.reports.html.plots import figures_data
from loss_doctor.reports.paths import shortened

_POINTS = 32_000
_LONGEST_TITLE = 30


def render(outcome: DiffOutcome, screen: Screen) -> str:
    diff = outcome.diff
    if diff is None:
        errors = [tag("p", error.message, "incident error") for error in outcome.errors]
        return document("Diff", "lossdoctor diff: not graded", errors, [])
    plots = [plot] if (plot := figures_data(figures(diff), _POINTS, "they part")) else []
    changed = "".join(tag("li", line) for line in changes(diff))
    table = "".join(_row("td", row) for row in rows(diff))
    body = (
        f"<p>{tag('span', diff.grade, 'badge healthy' if diff.meets(outcome.required) else 'badge failed')} ",
        f"{escape(diff.new)} against {escape(diff.old)}: {escape(overview(diff))}</p>",
        tag("h2", diff.summary),
        f"<p><b>Look at:</b> {escape(diff.points_to)}</p>" if diff.points_to else "",
        f"<h3>What changed</h3><ul>{changed}</ul>" if changed else "",
        *map(plot_box, range(len(plots))),
        scrolling(f"<thead>{_row('th', TITLES)}</thead><tbody>{table}</tbody>", "Series"),
        *(tag("p", remark, "quiet") for remark in (*remarks(outcome), gate(outcome))),
    )
    return document(
        " against ".join(shortened([diff.new, diff.old], _LONGEST_TITLE)), f"lossdoctor diff: {diff.grade}", body, plots
    )


def _row(cell: str, texts: tuple[str, ...]) -> str:
    name, *numbers = texts
    return f"<tr>{tag(cell, name)}{''.join(tag(cell, text, 'number') for text in numbers)}</tr>"
