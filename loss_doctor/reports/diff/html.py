"""A diff as one page."""

from __future__ import annotations

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import TITLES, changes, figures, gap_rows, gate_sentence, overview, remarks
from loss_doctor.reports.html.page import document, escape, plot_box, scrolling, tag
from loss_doctor.reports.html.plots import figures_data
from loss_doctor.reports.paths import shortened

_POINTS = 32_000  # in both plots together, which keeps the page small
_LONGEST_TITLE = 30  # of each run's name, in the page's title


def render(outcome: DiffOutcome, screen: Screen) -> str:
    diff = outcome.diff
    if diff is None:
        errors = [tag("p", error.message, "incident error") for error in outcome.errors]
        return document("Diff", "lossdoctor diff: not graded", errors, [])
    plot = figures_data(figures(diff), _POINTS, "they part")
    changed = "".join(tag("li", line) for line in changes(diff))
    table = "".join(_row("td", row) for row in gap_rows(diff))
    body = (
        f"<p>{tag('span', diff.grade, 'badge healthy' if diff.meets(outcome.required) else 'badge failed')} ",
        f"{escape(diff.new)} against {escape(diff.old)}: {escape(overview(diff))}</p>",
        tag("h2", diff.summary),
        f"<p><b>Look at:</b> {escape(diff.points_to)}</p>" if diff.points_to else "",
        f"<h3>What changed</h3><ul>{changed}</ul>" if changed else "",
        plot_box(0) if plot else "",
        scrolling(f"<thead>{_row('th', TITLES)}</thead><tbody>{table}</tbody>", "Series"),
        *(tag("p", remark, "quiet") for remark in (*remarks(outcome), gate_sentence(outcome))),
    )
    subject = " against ".join(shortened([diff.new, diff.old], _LONGEST_TITLE))
    return document(subject, f"lossdoctor diff: {diff.grade}", body, [plot] if plot else [])


def _row(cell_tag: str, texts: tuple[str, ...]) -> str:
    name, *numbers = texts
    return f"<tr>{tag(cell_tag, name)}{''.join(tag(cell_tag, text, 'number') for text in numbers)}</tr>"
