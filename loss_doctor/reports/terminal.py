"""The report for a terminal: verdict, plot, then one block for each incident."""

from __future__ import annotations

import io
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import PurePath

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from loss_doctor.display.masking import printable
from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import Diagnosis, Evidence, Finding, Outcome, run_of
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
    own_summary,
    ranked,
    tally,
)
from loss_doctor.reports.baselines import NUMBERS, TITLES, against, beside_the_table, cells
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.plots import comparison_figure, main_figure
from loss_doctor.reports.text_plot import ROWS, draw

COLOURS = {
    "failed": "red",
    "error": "red",
    "warning": "yellow",
    "healthy": "green",
    "info": "blue",
    "incomplete": "magenta",
    "inconclusive": "magenta",
}
_WIDEST = 100
_MOST_DETAILED = 10
_MOST_ONSETS = 30
_LONGEST_FILE_NAME = 20
_QUOTE_LINES = 2
_ROWS_OF_SEVERAL = 7  # plots, so that the numbers stay on the screen with them

Cell = str | tuple[str, str]  # text, or text and its style


class Page:
    """Log text only ever enters as `Text`, which rich does not read as markup."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen._replace(width=min(screen.width, _WIDEST))
        self._output = io.StringIO()
        self._console = Console(
            file=self._output, width=self.screen.width, force_terminal=screen.colour, no_color=False,
            color_system="standard" if screen.colour else None, legacy_windows=False, force_jupyter=False,
        )  # fmt: skip

    def line(self, text: Text | None = None) -> None:
        self._console.print(text or "", no_wrap=True, crop=True, overflow="crop")

    def paragraph(self, *parts: Cell, indent: int = 0, hanging: int = 2) -> None:
        text = self._text(*parts)
        first = text.wrap(self._console, self.screen.width - indent)[0]
        rest = text[len(text) - len(text.plain[len(first.plain.rstrip()) :].lstrip()) :]
        later = rest.wrap(self._console, self.screen.width - indent - hanging) if rest else ()
        for count, line in enumerate((first, *later)):
            line.rstrip()
            self._guarded(line, indent + (hanging if count else 0))

    def plot(self, figure: Figure, rows: int = ROWS) -> None:
        if lines := draw(figure, self.screen, rows):
            for line in (None, *lines):
                self.line(line)

    def table(
        self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], numbers: Container[int], indent: int = 0
    ) -> None:
        """`numbers` are the places of the columns that hold one."""
        table = Table(box=None, header_style="dim", pad_edge=False)
        for place, title in enumerate(titles):
            table.add_column(title, justify="right" if place in numbers else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(self._text, row))
        options = self._console.options.update(width=self.screen.width - indent)
        for segments in self._console.render_lines(table, options, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._guarded(line, indent)

    def _text(self, *parts: Cell) -> Text:
        text = Text.assemble(*parts)
        if not self.screen.unicode:
            text.plain = text.plain.encode("ascii", "replace").decode()
        return text

    def _guarded(self, line: Text, indent: int) -> None:
        """GitHub's runner would take a line that begins with `::` for a command."""
        guard = "\\" if line.plain.lstrip().startswith("::") else ""
        self.line(Text(" " * (indent - len(guard)) + guard) + line)

    def text(self) -> str:
        return self._output.getvalue()


def render(outcome: Outcome, screen: Screen) -> str:
    page = Page(screen)
    runs = ranked(outcome)
    if len(runs) > 1:
        page.paragraph((f"{counted(len(runs), 'run')}: {tally(outcome)}", "bold"))
        page.line()
        _table(page, runs)
        _comparisons(page, runs, named=True)
        troubled = [one for one in runs if one.verdict != "healthy"]
        for one in troubled[:_MOST_DETAILED]:
            page.line()
            _details(page, one)
        if len(troubled) > _MOST_DETAILED:
            page.line()
            page.paragraph(
                (
                    f"Scan a run by itself for its details: {len(troubled) - _MOST_DETAILED:,} more are in trouble.",
                    "dim",
                )
            )
        _doubts(page, runs)
        if noted := sum(bool(one.notices) for one in runs if one.verdict == "healthy"):
            page.line()
            for notice in list(dict.fromkeys(n for one in runs if one.verdict == "healthy" for n in one.notices))[:3]:
                page.paragraph((f"note: {notice}", "dim"))
            page.paragraph((f"Notes apply to {counted(noted, 'passing run')}; --format json has them all.", "dim"))
    elif runs:
        _details(page, runs[0], alone=True)
    return page.text()


def _doubts(page: Page, runs: list[Diagnosis]) -> None:
    doubts = [(one.name, doubt) for one in runs if (doubt := doubt_of(one))]
    if doubts:
        page.line()
    for name, doubt in doubts[:_MOST_DETAILED]:
        page.paragraph((name, "bold"), "   ", (doubt.rule.upper(), COLOURS[doubt.rule]), "   ", doubt.message)
    if len(doubts) > _MOST_DETAILED:
        page.paragraph((f"And {len(doubts) - _MOST_DETAILED:,} more; --format json has them all.", "dim"))


def _table(page: Page, runs: list[Diagnosis]) -> None:
    rows = [("run", "verdict", "readings", "last loss", "worst finding")]
    rows += [
        (
            one.name,
            one.status,
            f"{len(run_of(one).loss or run_of(one).leading or ()):,}",
            number(one.loss.last) if one.loss else "-",
            headline(one),
        )
        for one in runs
    ]
    _, verdicts, counts, losses, findings = (max(cell_len(row[n]) for row in rows) for n in range(5))
    room = max(12, page.screen.width - verdicts - counts - losses - findings - 8)
    names = [rows[0][0], *shortened([one.name for one in runs], room)]
    widest = max(map(cell_len, names))
    for name, (_, verdict, count, loss, finding) in zip(names, rows, strict=True):
        style = "" if verdict in COLOURS else "dim"
        parts = (
            (name + " " * (widest - cell_len(name) + 2), style),
            (f"{verdict:<{verdicts}}", COLOURS.get(verdict, style)),
        )
        page.paragraph(*parts, (f"  {count:>{counts}}  {loss:>{losses}}  {finding}", style), hanging=0)


def _comparisons(page: Page, runs: list[Diagnosis], named: bool) -> None:
    if not any(run.comparison for run in runs):
        return
    page.line()
    page.paragraph(against(runs))
    for run in (run for run in runs if run.comparison):
        if named:
            page.paragraph((run.name, "bold"))
        results = ("green" if one.passed else "bold red" for one in run.comparison)
        rows: list[Sequence[Cell]] = [
            (*row[:-1], (row[-1], style)) for row, style in zip(map(cells, run.comparison), results, strict=True)
        ]
        page.table([title.lower() for title in TITLES], rows, NUMBERS, indent=2)
        for line in beside_the_table(run):
            page.paragraph(line, indent=2)


def _details(page: Page, diagnosis: Diagnosis, alone: bool = False) -> None:
    verdict = (diagnosis.status.upper(), f"bold {COLOURS[diagnosis.status]}")
    page.paragraph((diagnosis.name, "bold"), "   ", verdict, "   ", overview(diagnosis))
    if summary := own_summary(diagnosis):
        page.paragraph(summary, hanging=0)
    marked = [one for incident in alarms_of(diagnosis) for one in (incident.lead, *incident.repeats)]
    if not (only_compared := is_only_compared(diagnosis)):
        page.plot(main_figure(diagnosis, marked[:_MOST_ONSETS]))
    for comparison in diagnosis.comparison if only_compared else ():
        page.plot(
            comparison_figure(comparison, diagnosis), ROWS if len(diagnosis.comparison) == 1 else _ROWS_OF_SEVERAL
        )
    if alone:
        _comparisons(page, [diagnosis], named=False)
    for incident in incidents_of(diagnosis):
        page.line()
        _incident(page, incident)
    footnotes = [f"note: {notice}" for notice in diagnosis.notices]
    if skipped := not_checked(diagnosis):
        footnotes.append(skipped)
    if footnotes:
        page.line()
    for footnote in footnotes:
        page.paragraph((footnote, "dim"))


def _incident(page: Page, incident: Incident) -> None:
    lead = incident.lead
    label = (f"{incident.severity}[{lead.rule}]", f"bold {COLOURS[incident.severity]}")
    page.paragraph(label, "  ", (lead.message, "" if incident.severity == "info" else "bold"))
    for place, text in _quotes(lead, page.screen.width) if incident.severity != "info" else ():
        page.paragraph((place, "dim"), text, indent=2, hanging=min(len(place), 16))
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
    file = printable(PurePath(finding.file or "").name)
    for evidence in finding.evidence:
        source = f"{file}:" if 1 < len(file) <= _LONGEST_FILE_NAME else "line "
        place = f"{source}{evidence.line}  " if evidence.line else ""
        yield place, _excerpt(evidence, finding.series, _QUOTE_LINES * (width - 22))


def _excerpt(evidence: Evidence, series: str | None, room: int) -> str:
    """A long line is cut around the value that it is quoted for. Only its indentation keeps its spaces."""
    text = re.sub(r"(?<=\S) {2,}", " ", evidence.text)
    text = re.sub(r"^ {5,}", "    ", text)
    if len(text) <= room:
        return text
    value = re.search(rf"\b{re.escape(series)}\b", text) if series else None
    if value is None:  # a stack's frame ends in its function, and an error in its reason
        return f"{text[: room - room // 3]}...{text[-(room // 3) :]}"
    start = max(0, min(value.start() - room // 2, len(text) - room))
    return ("..." if start else "") + text[start : start + room] + ("..." if start + room < len(text) else "")
