"""The report that gets pasted into a pull request or a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import Cause, Comparison, Diagnosis, Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import (
    Incident,
    cause_label,
    headline,
    incidents_of,
    not_checked,
    overview,
    quoted_lines,
    reading_count,
    status_counts,
    summary_unless_repeated,
    worst_first,
)
from loss_doctor.reports.baselines import NUMBER_COLUMNS, TITLES, baselines_heading, comparison_cells, table_notes
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.mermaid import chart
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.plots import comparison_figure, main_figure

# GitHub's limit for a comment. Bytes are counted, which is safe however GitHub counts.
MOST_CHARACTERS = 65_536
BYTES_FOR_CONTENT = MOST_CHARACTERS - 300  # the rest is kept for the note of what was left out
_MOST_ROWS = 100
_MOST_ERRORS = 20
_MOST_HEALTHY_IN_DETAIL = 3  # runs that were compared with baselines; otherwise only a lone healthy run has details
_LONGEST_TEXT = 600  # characters, so that no single text crowds out the rest
_LONGEST_NAME = 48  # in a table, where a path does not wrap
_RUNS_HEAD = ("| Verdict | Run | Worst finding | Readings | First loss | Last loss |", "|---|---|---|--:|--:|--:|")
ICONS = {
    "failed": "🔴",
    "error": "🔴",
    "warning": "🟡",
    "healthy": "🟢",
    "info": "🔵",
    "incomplete": "⚪",
    "inconclusive": "⚪",
}


def escaped(text: str) -> str:
    """Escapes text so that it makes no markup, and no mention, link or reference to an issue."""
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", "\\g<0>&#8203;", text)


def plot(figure: Figure) -> str:
    """Returns a Mermaid chart and its legend, or an empty string if there is nothing to draw."""
    drawn = chart(figure)
    if drawn is None:
        return ""
    return f"{drawn.code}\n\n" + " &ensp; ".join(f"{emoji} {escaped(label)}" for emoji, label in drawn.legend)


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def size_of(blocks: Iterable[str]) -> int:
    """Returns the bytes that these blocks take, with a blank line after each."""
    return sum(len(block.encode()) + 2 for block in blocks)


def fitting(blocks: list[str], room: int) -> list[str]:
    """Returns as many of the first blocks as fit in `room` bytes."""
    for count, block in enumerate(blocks):
        room -= size_of([block])
        if room < 0:
            return blocks[:count]
    return blocks


def error_lines(outcome: Outcome) -> list[str]:
    """Returns a bullet for each input that was not judged, as far as there is room."""
    lines = [f"- **Not judged:** {escaped(error.message)}" for error in outcome.errors[:_MOST_ERRORS]]
    return fitting(lines, BYTES_FOR_CONTENT // 6)


def left_out_note(parts: list[str]) -> str:
    return f"*Left out to fit a comment: {', '.join(parts)}. The JSON report has everything.*"


def render(outcome: Outcome, screen: Screen) -> str:
    runs = worst_first(outcome)
    worst = runs[0].status if runs and (runs[0].verdict == "failed" or not outcome.errors) else "warning"
    blocks = [f"## {ICONS[worst]} lossdoctor: {status_counts(outcome)}"]

    names = shortened([run.name for run in runs[:_MOST_ROWS]], _LONGEST_NAME)
    rows = fitting(list(map(_run_row, runs, names)), BYTES_FOR_CONTENT // 3)
    # A lone run's comparison says more than its first and last readings do.
    if rows and not (len(runs) == 1 and runs[0].comparison):
        blocks.append("\n".join((*_RUNS_HEAD, *rows)))

    with_names = len(runs) > 1
    comparisons = [
        _comparison_row(name, comparison, with_names)
        for run, name in zip(runs[: len(rows)], names, strict=False)
        for comparison in run.comparison
    ]
    comparisons_shown = fitting(comparisons, BYTES_FOR_CONTENT // 4)
    if comparisons_shown:
        blocks.append(f"**{escaped(baselines_heading(runs))}**")
        blocks.append("\n".join((*_comparison_head(with_names), *comparisons_shown)))

    errors = error_lines(outcome)
    if errors:
        blocks.append("\n".join(errors))

    is_few = len(runs) <= (_MOST_HEALTHY_IN_DETAIL if comparisons else 1)
    detailed = [run for run in runs if run.status != "healthy" or is_few]
    details, runs_cut = _details(detailed, BYTES_FOR_CONTENT - size_of(blocks))
    blocks += details

    omitted = {
        "table row": len(runs) - len(rows) + len(comparisons) - len(comparisons_shown),
        "input error": len(outcome.errors) - len(errors),
    }
    left_out = [counted(count, noun) for noun, count in omitted.items() if count]
    if runs_cut:
        left_out.append(f"details of {counted(runs_cut, 'run')}")
    if left_out:
        blocks.append(left_out_note(left_out))
    return "\n\n".join(blocks) + "\n"


def _details(runs: list[Diagnosis], room: int) -> tuple[list[str], int]:
    """Returns the blocks of the runs' sections that fit in `room` bytes, and how many runs did not fit whole."""
    blocks: list[str] = []
    for index, run in enumerate(runs):
        section = list(_section(run))
        shown = fitting(section, room)
        if len(shown) > 1:  # a heading alone says nothing
            blocks += shown
        room -= size_of(shown)
        if len(shown) < len(section):
            return blocks, len(runs) - index
    return blocks, 0


def _run_row(run: Diagnosis, name: str) -> str:
    status = f"{ICONS[run.status]} {run.status}"
    losses = (number(run.loss.first), number(run.loss.last)) if run.loss else ("", "")
    return table_row((status, escaped(name), headline(run), f"{reading_count(run):,}", *losses))


def _comparison_head(with_names: bool) -> tuple[str, str]:
    titles = list(TITLES)
    alignments = ["--:" if column in NUMBER_COLUMNS else "---" for column in range(len(TITLES))]
    if with_names:
        titles.insert(0, "Run")
        alignments.insert(0, "---")
    return table_row(titles), f"|{'|'.join(alignments)}|"


def _comparison_row(name: str, comparison: Comparison, with_names: bool) -> str:
    series, *middle, result = comparison_cells(comparison)
    result = f"{ICONS['healthy']} {result}" if comparison.passed else f"{ICONS['failed']} **{result}**"
    cells = (escaped(series), *middle, result)
    return table_row((escaped(name), *cells) if with_names else cells)


def _comparison_plots(diagnosis: Diagnosis) -> Iterator[str]:
    """Yields a plot of each compared series, those that failed first."""
    for comparison in sorted(diagnosis.comparison, key=lambda comparison: comparison.passed):
        yield plot(comparison_figure(comparison, diagnosis))


def _section(diagnosis: Diagnosis) -> Iterator[str]:
    """Yields the blocks of one run's details. The report may be cut after any of them."""
    yield f"### {ICONS[diagnosis.status]} {escaped(diagnosis.name)}\n\n{escaped(overview(diagnosis))}"
    if summary := summary_unless_repeated(diagnosis):
        yield escaped(summary)
    if lines := table_notes(diagnosis):
        yield "\n".join(f"- {escaped(line)}" for line in lines)
    incidents = incidents_of(diagnosis)
    alarms = [incident for incident in incidents if incident.severity != "info"]
    for index, incident in enumerate(alarms):
        yield "\n\n".join(filter(None, _incident(diagnosis, incident, close_up=index > 0)))
    notes = [_note(incident) for incident in incidents if incident.severity == "info"]
    notes += [f"- {escaped(notice)}" for notice in diagnosis.notices]
    if notes:
        yield "\n".join(notes)
    if not alarms:
        plots = _comparison_plots(diagnosis) if diagnosis.comparison else [plot(main_figure(diagnosis, []))]
        yield from filter(None, plots)
    if skipped := not_checked(diagnosis):
        yield escaped(skipped)


def _note(incident: Incident) -> str:
    lead = incident.lead
    details = (*map(_cause, lead.causes), *map(escaped, incident.remarks()))
    return "\n  - ".join((f"- `{lead.rule}`: {escaped(lead.message)}", *details))


def _cause(cause: Cause) -> str:
    return f"**{cause_label(cause)}:** {escaped(cause.explanation)} **Try:** {escaped(cause.advice)}"


def _incident(diagnosis: Diagnosis, incident: Incident, close_up: bool) -> Iterator[str]:
    lead = incident.lead
    yield f"#### {ICONS[incident.severity]} `{lead.rule}` {escaped(lead.message)}"
    if lead.traits.against_baseline:
        yield from _comparison_plots(diagnosis)
    else:
        yield plot(main_figure(diagnosis, [lead], close_up and lead.traits.brief))
    if lead.evidence:
        yield _code_block(quoted_lines(lead))
    yield from map(_cause, lead.causes)
    if lead.next_step:
        yield f"**Try:** {escaped(lead.next_step)}"
    if advice := incident.checkpoint_advice():
        yield f"**Checkpoint:** {escaped(advice)}"
    yield "\n".join(f"- {escaped(remark.strip())}" for remark in lead.context)
    if related := incident.related():
        count = len(incident.symptoms) + len(incident.repeats)
        bullets = "\n".join(f"- {escaped(remark)}" for remark in related)
        yield f"<details><summary>{counted(count, 'related finding')}</summary>\n\n{bullets}\n\n</details>"


def _code_block(lines: list[str]) -> str:
    """Fences lines with more backticks than any of them has in a row."""
    most_backticks = max((len(backticks) for line in lines for backticks in re.findall(r"`+", line)), default=0)
    fence = "`" * max(3, most_backticks + 1)
    return "\n".join((f"{fence}text", *lines, fence))
