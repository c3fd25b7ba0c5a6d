"""The report for a terminal: verdict, plot, then one block for each incident."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath

from rich.cells import cell_len

from loss_doctor.display.masking import printable
from loss_doctor.display.wording import counted, listed, number
from loss_doctor.model.results import Diagnosis, Evidence, Finding, Outcome, Subject
from loss_doctor.reports import Screen
from loss_doctor.reports.base import (
    Incident,
    alarms_of,
    cause_label,
    doubt_of,
    headline,
    incidents_of,
    is_only_compared,
    not_checked,
    overview,
    reading_count,
    status_counts,
    summary_unless_repeated,
    worst_first,
)
from loss_doctor.reports.baselines import NUMBER_COLUMNS, TITLES, baselines_heading, comparison_cells, table_notes
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.plots import comparison_figure, main_figure
from loss_doctor.reports.terminal_page import COLOURS, Cell, Page
from loss_doctor.reports.text_plot import ROWS

_MOST_DETAILED = 10  # runs of a scan; the table still lists them all
_MOST_NOTICES = 3  # of passing runs, in a scan of several
_MOST_ONSETS = 30  # marked on one plot
_NARROWEST_NAMES = 12  # columns that the table keeps for the runs' names
_GAP = "  "  # between the table's columns
_LONGEST_FILE_NAME = 20  # before a quoted line's number; a longer one is left out
_QUOTE_LINES = 2  # that a quote from the log may take
_QUOTE_MARGIN = 22  # columns of each that go to the indent and the quote's location
_DEEPEST_HANGING = 16  # columns by which a quote's second line is indented
_ROWS_OF_SEVERAL_PLOTS = 7  # so that the numbers stay on the screen with them


def render(outcome: Outcome, screen: Screen) -> str:
    page = Page(screen)
    runs = worst_first(outcome)
    if len(runs) > 1:
        page.paragraph((f"{counted(len(runs), 'run')}: {status_counts(outcome)}", "bold"))
        page.line()
        _runs_table(page, runs)
        _comparisons(page, runs, with_names=True)
        _troubled_runs(page, runs)
        _doubts(page, runs)
        _notices_of_passing_runs(page, runs)
    elif runs:
        _details(page, runs[0], alone=True)
    return page.text()


def _runs_table(page: Page, runs: list[Diagnosis]) -> None:
    """Prints a row for each run. Their names are shortened to the room that the other columns leave."""
    titles = ("verdict", "readings", "last loss", "worst finding")
    rows = [
        (run.status, f"{reading_count(run):,}", number(run.loss.last) if run.loss else "-", headline(run))
        for run in runs
    ]
    taken = sum(max(map(cell_len, column)) + len(_GAP) for column in zip(titles, *rows, strict=True))
    names = shortened([run.name for run in runs], max(_NARROWEST_NAMES, page.screen.width - taken))
    cells: list[list[Cell]] = [
        [name, (status, COLOURS[status]), *rest] for name, (status, *rest) in zip(names, rows, strict=True)
    ]
    page.table_of_whole_cells(("run", *titles), cells, number_columns=(2, 3))


def _troubled_runs(page: Page, runs: list[Diagnosis]) -> None:
    troubled = [run for run in runs if run.verdict != "healthy"]
    for run in troubled[:_MOST_DETAILED]:
        page.line()
        _details(page, run)
    if rest := troubled[_MOST_DETAILED:]:
        page.line()
        page.paragraph((f"Scan a run by itself for its details: {len(rest):,} more are in trouble.", "dim"))


def _doubts(page: Page, runs: list[Diagnosis]) -> None:
    """Says why each incomplete or inconclusive run is called so."""
    doubts = [(run.name, doubt) for run in runs if (doubt := doubt_of(run))]
    if doubts:
        page.line()
    for name, doubt in doubts[:_MOST_DETAILED]:
        page.paragraph((name, "bold"), "   ", (doubt.rule.upper(), COLOURS[doubt.rule]), "   ", doubt.message)
    if rest := doubts[_MOST_DETAILED:]:
        page.paragraph((f"And {len(rest):,} more; --format json has them all.", "dim"))


def _notices_of_passing_runs(page: Page, runs: list[Diagnosis]) -> None:
    with_notices = [run for run in runs if run.verdict == "healthy" and run.notices]
    if not with_notices:
        return
    page.line()
    distinct = list(dict.fromkeys(notice for run in with_notices for notice in run.notices))
    for notice in distinct[:_MOST_NOTICES]:
        page.paragraph((f"note: {notice}", "dim"))
    page.paragraph((f"Notes apply to {counted(len(with_notices), 'passing run')}; --format json has them all.", "dim"))


def _comparisons(page: Page, runs: list[Diagnosis], with_names: bool) -> None:
    compared = [run for run in runs if run.comparison]
    if not compared:
        return
    page.line()
    page.paragraph(baselines_heading(runs))
    for run in compared:
        if with_names:
            page.paragraph((run.name, "bold"))
        rows: list[list[Cell]] = []
        for comparison in run.comparison:
            *cells, result = comparison_cells(comparison)
            rows.append([*cells, (result, "green" if comparison.passed else "bold red")])
        page.table([title.lower() for title in TITLES], rows, NUMBER_COLUMNS, indent=2)
        for line in table_notes(run):
            page.paragraph(line, indent=2)


def _details(page: Page, diagnosis: Diagnosis, alone: bool = False) -> None:
    verdict = (diagnosis.status.upper(), f"bold {COLOURS[diagnosis.status]}")
    page.paragraph((diagnosis.name, "bold"), "   ", verdict, "   ", overview(diagnosis))
    if summary := summary_unless_repeated(diagnosis):
        page.paragraph(summary, hanging=0)
    _plots(page, diagnosis)
    if alone:
        _comparisons(page, [diagnosis], with_names=False)
    told, named = _told_and_named(incidents_of(diagnosis))
    for incident in told:
        page.line()
        _incident(page, incident)
    if named:
        page.line()
        page.paragraph(f"Also found: {listed(map(_label, named))} (see --format markdown).")
    footnotes = [f"note: {notice}" for notice in diagnosis.notices]
    if skipped := not_checked(diagnosis):
        footnotes.append(skipped)
    if footnotes:
        page.line()
    for footnote in footnotes:
        page.paragraph((footnote, "dim"))


def _told_and_named(incidents: list[Incident]) -> tuple[list[Incident], list[Incident]]:
    """Parts the incidents to tell in full from those that would only push the worst one off the screen.

    Beside an alarm, those are the notes on a curve's shape, and the warnings that the run has gone on from.
    """
    if not incidents or incidents[0].severity == "info":
        return incidents, []
    told = incidents[:1]
    named: list[Incident] = []
    for incident in incidents[1:]:
        traits = incident.lead.traits
        is_an_aside = incident.severity == "info" and traits.subject is not Subject.JOB and not traits.of_the_log
        is_past = incident.severity == "warning" and incident.lead.is_left_behind
        (named if is_an_aside or is_past else told).append(incident)
    return told, named


def _label(incident: Incident) -> str:
    return f"{incident.severity}[{incident.lead.rule}]"


def _plots(page: Page, diagnosis: Diagnosis) -> None:
    if is_only_compared(diagnosis):
        rows = ROWS if len(diagnosis.comparison) == 1 else _ROWS_OF_SEVERAL_PLOTS
        for comparison in diagnosis.comparison:
            page.plot(comparison_figure(comparison, diagnosis), rows)
    else:
        marked = [finding for incident in alarms_of(diagnosis) for finding in (incident.lead, *incident.repeats)]
        page.plot(main_figure(diagnosis, marked[:_MOST_ONSETS]))


def _incident(page: Page, incident: Incident) -> None:
    lead = incident.lead
    is_alarm = incident.severity != "info"
    label = (_label(incident), f"bold {COLOURS[incident.severity]}")
    page.paragraph(label, "  ", (lead.message, "bold" if is_alarm else ""))
    if is_alarm:
        for location, text in _quotes(lead, page.screen.width):
            page.paragraph((location, "dim"), text, indent=2, hanging=min(len(location), _DEEPEST_HANGING))
    for cause in lead.causes:
        page.paragraph((f"{cause_label(cause)}: ", "bold"), cause.explanation, indent=2)
        page.paragraph(("Try: ", "green"), cause.advice, indent=4)
    if lead.next_step:
        page.paragraph(("Try: ", "green"), lead.next_step, indent=2)
    if advice := incident.checkpoint_advice():
        page.paragraph((advice, "green"), indent=2)
    for remark in incident.remarks():
        page.paragraph(remark, indent=2)


def _quotes(finding: Finding, width: int) -> Iterator[tuple[str, str]]:
    """Yields the location and the text of each piece of evidence."""
    file = printable(PurePath(finding.file or "").name)
    for evidence in finding.evidence:
        source = f"{file}:" if 1 < len(file) <= _LONGEST_FILE_NAME else "line "
        location = f"{source}{evidence.line}  " if evidence.line else ""
        yield location, _excerpt(evidence, finding.series, _QUOTE_LINES * (width - _QUOTE_MARGIN))


def _excerpt(evidence: Evidence, series: str | None, room: int) -> str:
    """Cuts a long line to `room`, around the series that it is quoted for. Only its indentation keeps its spaces."""
    text = re.sub(r"(?<=\S) {2,}", " ", evidence.text)
    text = re.sub(r"^ {5,}", "    ", text)
    if len(text) <= room:
        return text
    mention = re.search(rf"\b{re.escape(series)}\b", text) if series else None
    if mention is None:  # a stack's frame ends in its function, and an error in its reason
        return f"{text[: room - room // 3]}...{text[-(room // 3) :]}"
    start = max(0, min(mention.start() - room // 2, len(text) - room))
    return ("..." if start else "") + text[start : start + room] + ("..." if start + room < len(text) else "")
