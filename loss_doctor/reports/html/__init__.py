"""One self-contained page with interactive plots. `page.js` draws them from the data embedded here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from loss_doctor.display.wording import number
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import (
    Incident,
    cause_label,
    headline,
    incidents_of,
    not_checked,
    overview,
    own_summary,
    quoted_lines,
    ranked,
    tally,
)
from loss_doctor.reports.baselines import NUMBERS, TITLES, against, beside_the_table, cells
from loss_doctor.reports.html.page import document, escape, plot_box, tag
from loss_doctor.reports.html.plots import plot_data

_MOST_DETAILED = 100
# Buckets of one series. Shared among the runs, so that the page stays near 1 MB.
_BUCKETS_IN_ALL, _MOST_BUCKETS, _LEAST_BUCKETS = 8000, 4000, 150


def render(outcome: Outcome, screen: Screen) -> str:
    runs = ranked(outcome)
    detailed = runs[:_MOST_DETAILED]
    buckets = min(_MOST_BUCKETS, max(_LEAST_BUCKETS, _BUCKETS_IN_ALL // max(1, len(detailed))))
    body = [
        _table(runs) if len(runs) > 1 else "",
        _comparisons(runs, named=True) if len(runs) > 1 else "",
        *(tag("p", f"Not judged: {error.message}", "incident error") for error in outcome.errors),
        *(_section(place, one, len(runs) == 1) for place, one in enumerate(detailed)),
        tag("p", f"Details of {len(runs) - len(detailed):,} more runs are left out.", "quiet")
        if runs[_MOST_DETAILED:]
        else "",
    ]
    return document(f"lossdoctor: {tally(outcome)}", body, [plot_data(one, buckets) for one in detailed])


def badge(diagnosis: Diagnosis) -> str:
    return tag("span", diagnosis.status, f"badge {diagnosis.status}")


def _table(runs: list[Diagnosis]) -> str:
    titles = ("Run", "Verdict", "Readings", "First loss", "Last loss", "Worst finding")
    rows = []
    for place, one in enumerate(runs):
        numbers = (one.loss.points, one.loss.first, one.loss.last) if one.loss else (0, float("nan"), float("nan"))
        row = (
            f'<td><a href="#run-{place}">{escape(one.name)}</a></td>'
            if place < _MOST_DETAILED
            else tag("td", one.name),
            f'<td data-sort="{place}">{badge(one)}</td>',
            *(f'<td class="number" data-sort="{value}">{number(value) if one.loss else ""}</td>' for value in numbers),
            tag("td", headline(one)),
        )
        rows.append(f"<tr>{''.join(row)}</tr>")
    head = "".join(
        f"<th{' class=number' * (2 <= n <= 4)}><button>{title}</button></th>" for n, title in enumerate(titles)
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{chr(10).join(rows)}\n</tbody></table>"


def _comparisons(runs: list[Diagnosis], named: bool) -> str:
    def row(name: str, run: str, texts: Sequence[str], result: str) -> str:
        classes = [*("number" * (n in NUMBERS) for n in range(len(texts) - 1)), result]
        return f"<tr>{tag(name, run) * named}{''.join(map(partial(tag, name), texts, classes))}</tr>"

    rows = [
        row("td", run.name, cells(one), f"result {'healthy' if one.passed else 'failed'}")
        for run in runs
        for one in run.comparison
    ]
    head = f"{tag('caption', against(runs))}<thead>{row('th', 'Run', TITLES, '')}</thead>"
    return f'<table class="compared">{head}<tbody>\n{chr(10).join(rows)}\n</tbody></table>' if rows else ""


def _section(place: int, diagnosis: Diagnosis, alone: bool) -> str:
    parts = (
        f'<details class="run" id="run-{place}"{" open" * (alone or diagnosis.status != "healthy")}><summary>',
        badge(diagnosis),
        tag("h2", diagnosis.name),
        tag("span", overview(diagnosis), "quiet"),
        "</summary>",
        tag("p", summary) if (summary := own_summary(diagnosis)) else "",
        *map(_incident, incidents_of(diagnosis)),
        _comparisons([diagnosis], named=False) if alone else "",
        *(tag("p", line) for line in beside_the_table(diagnosis)),
        plot_box(place),
        *(tag("p", notice, "quiet") for notice in diagnosis.notices),
        tag("p", skipped, "quiet") if (skipped := not_checked(diagnosis)) else "",
        "</details>",
    )
    return "\n".join(parts)


def _incident(incident: Incident) -> str:
    lead = incident.lead
    quotes = "\n".join(quoted_lines(lead))
    advice = incident.checkpoint_advice()
    parts = (
        f'<section class="incident {incident.severity}"><h3>{tag("code", lead.rule)} {escape(lead.message)}</h3>',
        tag("pre", quotes) if quotes else "",
        *(
            f"<p><b>{cause_label(one)}:</b> {escape(one.explanation)} <b>Try:</b> {escape(one.advice)}</p>"
            for one in lead.causes
        ),
        f"<p><b>Try:</b> {escape(lead.next_step)}</p>" if lead.next_step else "",
        f"<p>{tag('b', advice)}</p>" if advice else "",
        *(tag("p", remark) for remark in incident.remarks()),
        "</section>",
    )
    return "".join(parts)
