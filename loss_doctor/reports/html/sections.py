"""The diagnosis of each run of a page, as a section that can be linked to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from loss_doctor.display.wording import counted
from loss_doctor.model.results import Diagnosis, Finding
from loss_doctor.reports.base import (
    Incident,
    cause_label,
    incidents_of,
    not_checked,
    overview,
    own_summary,
    quoted_lines,
)
from loss_doctor.reports.baselines import NUMBERS, TITLES, against, beside_the_table, cells
from loss_doctor.reports.html.page import badge, escape, plot_box, scrolling, tag
from loss_doctor.reports.html.plots import PlotData, run_data

# Past so many runs, only those in trouble get a section, and none gets a plot.
MOST_PLOTTED = 1000
_MOST_POINTS = 48_000  # of one run
_LISTED_IN_ALL, _LEAST_LISTED = 2000, 3  # findings that follow from or repeat another


class Sections(NamedTuple):
    html: Mapping[int, str]  # by the place of each run that has one
    plots: list[PlotData | None]


def sections(runs: Sequence[Diagnosis], points: int, most_open: int, stalled: Mapping[int, str] = {}) -> Sections:
    """The runs share `points`, which keeps the page small. `stalled` has, by its place, why a run is called so."""
    is_troubled = [run.status != "healthy" or place in stalled for place, run in enumerate(runs)]
    troubled_first = sorted(range(len(runs)), key=lambda place: not is_troubled[place])
    each = min(_MOST_POINTS, points // max(1, min(len(runs), MOST_PLOTTED)))
    made = Sections(html := dict[int, str](), [])
    for count, place in enumerate(troubled_first[: max(MOST_PLOTTED, sum(is_troubled))]):
        plot, marked = run_data(runs[place], each) if count < MOST_PLOTTED else (None, set())
        is_open = count < most_open and (is_troubled[place] or len(runs) == 1)
        html[place] = "\n".join((
            f'<details class="run" id="run-{place}"{" open" * is_open}>',
            _body(runs[place], marked, len(runs), stalled.get(place), plot_box(len(made.plots)) if plot else ""),
            "</details>",
        ))  # fmt: skip
        made.plots.extend([plot] if plot else [])
    return made._replace(html=dict(sorted(html.items())))


def link(place: int, name: str, made: Sections) -> str:
    return f'<a href="#run-{place}">{escape(name)}</a>' if place in made.html else escape(name)


def comparison_table(runs: Sequence[Diagnosis], named: bool) -> str:
    """The result comes first, so that a narrow screen shows it."""

    def row(cell: str, run: str, texts: Sequence[str], result: str) -> str:
        *rest, last = texts
        classes = ("number" * (n in NUMBERS) for n in range(len(rest)))
        others = "".join(map(partial(tag, cell), rest, classes))
        return f"<tr>{tag(cell, last, result)}{tag(cell, run, 'name') * named}{others}</tr>"

    rows = [
        row("td", run.name, cells(one), f"result {'healthy' if one.passed else 'failed'}")
        for run in runs
        for one in run.comparison
    ]
    table = f"<thead>{row('th', 'Run', TITLES, '')}</thead><tbody>\n{chr(10).join(rows)}\n</tbody>"
    return tag("h3", against(runs)) + scrolling(table, "Comparison") if rows else ""


def _body(diagnosis: Diagnosis, marked: set[int], runs: int, stalled: str | None, plot: str) -> str:
    keys = {id(one): key for key, one in enumerate(diagnosis.findings) if key in marked}
    most_listed = max(_LEAST_LISTED, _LISTED_IN_ALL // runs)
    parts = (
        f"<summary>{badge('stalled' if stalled else diagnosis.status)} {tag('h2', diagnosis.name)}",
        f"{tag('span', overview(diagnosis), 'quiet')}</summary>",
        tag("p", stalled, "incident stalled") if stalled else "",
        tag("p", summary) if (summary := own_summary(diagnosis)) else "",
        *(_incident(incident, keys, most_listed) for incident in incidents_of(diagnosis)),
        comparison_table([diagnosis], named=False) if runs == 1 else "",
        *(tag("p", line) for line in beside_the_table(diagnosis)),
        plot,
        *(tag("p", notice, "quiet") for notice in diagnosis.notices),
        tag("p", skipped, "quiet") if (skipped := not_checked(diagnosis)) else "",
    )
    return "\n".join(filter(None, parts))


def _incident(incident: Incident, keys: Mapping[int, int], most_listed: int) -> str:
    def told(finding: Finding) -> str:
        text = f"{tag('code', finding.rule)} {escape(finding.message)}"
        key = keys.get(id(finding))
        return text if key is None else f'<button data-mark="{key}" title="Show on the plot">{text}</button>'

    lead, others = incident.lead, incident.followers
    listed = sorted(others[:most_listed], key=lambda one: one.index or 0)
    quotes, advice = "\n".join(quoted_lines(lead)), incident.checkpoint_advice()
    parts = (
        f'<section class="incident {incident.severity}"><h3>{told(lead)}</h3>',
        tag("pre", quotes) if quotes else "",
        *(
            f"<p><b>{cause_label(one)}:</b> {escape(one.explanation)} <b>Try:</b> {escape(one.advice)}</p>"
            for one in lead.causes
        ),
        f"<p><b>Try:</b> {escape(lead.next_step)}</p>" if lead.next_step else "",
        f"<p>{tag('b', advice)}</p>" if advice else "",
        *(tag("p", remark) for remark in lead.context),
        f"<p>{counted(len(others), 'related finding')}:</p>" if others else "",
        f"<ul>{''.join(f'<li>{told(one)}</li>' for one in listed)}</ul>" if listed else "",
        tag("p", f"The JSON report has the other {len(others) - len(listed):,}.") if len(others) > len(listed) else "",
        "</section>",
    )
    return "".join(parts)
