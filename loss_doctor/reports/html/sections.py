"""The diagnosis of each run of a page, as a section that can be linked to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loss_doctor.display.wording import counted
from loss_doctor.model.results import Diagnosis, Finding
from loss_doctor.reports.base import (
    Incident,
    cause_label,
    incidents_of,
    not_checked,
    overview,
    quoted_lines,
    summary_unless_repeated,
)
from loss_doctor.reports.baselines import NUMBER_COLUMNS, TITLES, baselines_heading, comparison_cells, table_notes
from loss_doctor.reports.html.page import badge, escape, plot_box, scrolling, tag
from loss_doctor.reports.html.plots import PlotData, run_data

# Past so many runs, only those in trouble get a section, and none gets a plot.
_MOST_PLOTTED = 1000
_MOST_POINTS = 48_000  # of one run
# Related findings that are listed under an incident: the page's budget, which the runs share, and the least for each.
_LISTED_IN_ALL, _LEAST_LISTED = 2000, 3


class Sections(NamedTuple):
    html: Mapping[int, str]  # by the index of each run that has a section
    plots: list[PlotData | None]


def sections(runs: Sequence[Diagnosis], points: int, most_open: int, stalled: Mapping[int, str] = {}) -> Sections:
    """Returns the runs' sections and plots. They share `points`, which keeps the page small.

    `stalled` has the note to show for each stalled run, by its index.
    """
    is_troubled = [run.status != "healthy" or index in stalled for index, run in enumerate(runs)]
    troubled_first = sorted(range(len(runs)), key=lambda index: not is_troubled[index])
    points_per_run = min(_MOST_POINTS, points // max(1, min(len(runs), _MOST_PLOTTED)))
    html = {}
    plots: list[PlotData | None] = []
    for count, index in enumerate(troubled_first[: max(_MOST_PLOTTED, sum(is_troubled))]):
        plot, marked = run_data(runs[index], points_per_run) if count < _MOST_PLOTTED else (None, set())
        body = _body(runs[index], marked, len(runs), stalled.get(index), plot_box(len(plots)) if plot else "")
        is_open = count < most_open and (is_troubled[index] or len(runs) == 1)
        html[index] = f'<details class="run" id="run-{index}"{" open" if is_open else ""}>\n{body}\n</details>'
        if plot:
            plots.append(plot)
    return Sections(dict(sorted(html.items())), plots)


def link(index: int, name: str, run_sections: Sections) -> str:
    """Returns a run's name, as a link to its section if it has one."""
    return f'<a href="#run-{index}">{escape(name)}</a>' if index in run_sections.html else escape(name)


def comparison_table(runs: Sequence[Diagnosis], with_names: bool) -> str:
    """Returns the table of comparisons with baselines, if any. The result comes first, so a narrow screen shows it."""

    def row(cell_tag: str, run_name: str, texts: Sequence[str], result_classes: str) -> str:
        *others, result = texts
        cells = [tag(cell_tag, result, result_classes)]
        if with_names:
            cells.append(tag(cell_tag, run_name, "name"))
        cells += [tag(cell_tag, text, "number" if index in NUMBER_COLUMNS else "") for index, text in enumerate(others)]
        return f"<tr>{''.join(cells)}</tr>"

    rows = "\n".join(
        row("td", run.name, comparison_cells(comparison), "result healthy" if comparison.passed else "result failed")
        for run in runs
        for comparison in run.comparison
    )
    if not rows:
        return ""
    table = f"<thead>{row('th', 'Run', TITLES, '')}</thead><tbody>\n{rows}\n</tbody>"
    return tag("h3", baselines_heading(runs)) + scrolling(table, "Comparison")


def _body(diagnosis: Diagnosis, marked: set[int], run_count: int, stalled_note: str | None, plot: str) -> str:
    mark_keys = {id(finding): key for key, finding in enumerate(diagnosis.findings) if key in marked}
    most_listed = max(_LEAST_LISTED, _LISTED_IN_ALL // run_count)
    summary = summary_unless_repeated(diagnosis)
    skipped = not_checked(diagnosis)
    parts = (
        f"<summary>{badge('stalled' if stalled_note else diagnosis.status)} {tag('h2', diagnosis.name)}",
        f"{tag('span', overview(diagnosis), 'quiet')}</summary>",
        tag("p", stalled_note, "incident stalled") if stalled_note else "",
        tag("p", summary) if summary else "",
        *(_incident(incident, mark_keys, most_listed) for incident in incidents_of(diagnosis)),
        comparison_table([diagnosis], with_names=False) if run_count == 1 else "",
        *(tag("p", line) for line in table_notes(diagnosis)),
        plot,
        *(tag("p", notice, "quiet") for notice in diagnosis.notices),
        tag("p", skipped, "quiet") if skipped else "",
    )
    return "\n".join(filter(None, parts))


def _finding(finding: Finding, mark_keys: Mapping[int, int]) -> str:
    """Returns a finding's rule and message, as a button if it has a mark. `mark_keys` is by each finding's `id`."""
    text = f"{tag('code', finding.rule)} {escape(finding.message)}"
    key = mark_keys.get(id(finding))
    return text if key is None else f'<button data-mark="{key}" title="Show on the plot">{text}</button>'


def _incident(incident: Incident, mark_keys: Mapping[int, int], most_listed: int) -> str:
    lead = incident.lead
    parts = [f'<section class="incident {incident.severity}"><h3>{_finding(lead, mark_keys)}</h3>']
    if lead.evidence:
        parts.append(tag("pre", "\n".join(quoted_lines(lead))))
    for cause in lead.causes:
        explanation, advice = escape(cause.explanation), escape(cause.advice)
        parts.append(f"<p><b>{cause_label(cause)}:</b> {explanation} <b>Try:</b> {advice}</p>")
    if lead.next_step:
        parts.append(f"<p><b>Try:</b> {escape(lead.next_step)}</p>")
    if checkpoint_advice := incident.checkpoint_advice():
        parts.append(f"<p>{tag('b', checkpoint_advice)}</p>")
    parts += [tag("p", remark) for remark in lead.context]
    if related := incident.other_findings:
        listed = sorted(related[:most_listed], key=lambda finding: finding.index or 0)
        items = "".join(f"<li>{_finding(finding, mark_keys)}</li>" for finding in listed)
        parts.append(f"<p>{counted(len(related), 'related finding')}:</p><ul>{items}</ul>")
        if len(related) > len(listed):
            parts.append(tag("p", f"The JSON report has the other {len(related) - len(listed):,}."))
    return "".join(parts) + "</section>"
