"""The report that gets pasted into a pull request or a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterator

from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import Cause, Comparison, Diagnosis, Outcome, run_of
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
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.mermaid import chart
from loss_doctor.reports.paths import shortened
from loss_doctor.reports.plots import comparison_figure, main_figure

# GitHub's limit for a comment. Bytes are counted, which is safe however GitHub counts.
MOST_CHARACTERS = 65_536
_KEPT_FOR_THE_CLOSING_NOTE = 300
_MOST_ROWS, _MOST_ERRORS = 100, 20
_MOST_PASSES_PLOTTED = 3  # against their baselines
_LONGEST_TEXT = 600
_LONGEST_NAME = 48  # in a table, where a path does not wrap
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
    """Text that stays text: no markup, and no mention, link or reference to an issue."""
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", "\\g<0>&#8203;", text)


def fenced(lines: list[str]) -> str:
    fence = "`" * max(3, 1 + max((len(run) for line in lines for run in re.findall(r"`+", line)), default=0))
    return "\n".join((f"{fence}text", *lines, fence))


def folded(summary: str, blocks: list[str]) -> str:
    return "\n\n".join((f"<details><summary>{summary}</summary>", *blocks, "</details>"))


def plot(figure: Figure) -> str:
    if (drawn := chart(figure)) is None:
        return ""
    return f"{drawn.code}\n\n" + " &ensp; ".join(f"{emoji} {escaped(label)}" for emoji, label in drawn.key)


def render(outcome: Outcome, screen: Screen) -> str:
    runs = ranked(outcome)
    room = MOST_CHARACTERS - _KEPT_FOR_THE_CLOSING_NOTE
    worst = runs[0].status if runs and (runs[0].verdict == "failed" or not outcome.errors) else "warning"
    blocks = [f"## {ICONS[worst]} lossdoctor: {tally(outcome)}"]
    names = shortened([one.name for one in runs[:_MOST_ROWS]], _LONGEST_NAME)
    rows = fitting(list(map(_row, runs, names)), room // 3)
    # A lone run's comparison says more than its first and last readings do.
    if rows and not (len(runs) == 1 and runs[0].comparison):
        blocks.append(
            "\n".join(
                (
                    "| Verdict | Run | Worst finding | Readings | First loss | Last loss |",
                    "|---|---|---|--:|--:|--:|",
                    *rows,
                )
            )
        )
    compared = [
        _comparison_row(name, one, len(runs) > 1)
        for run, name in zip(runs[: len(rows)], names, strict=False)
        for one in run.comparison
    ]
    if shown_compared := fitting(compared, room // 4):
        blocks += [f"**{escaped(against(runs))}**", "\n".join((*_comparison_head(len(runs) > 1), *shown_compared))]
    errors = fitting(
        [f"- **Not judged:** {escaped(error.message)}" for error in outcome.errors[:_MOST_ERRORS]], room // 6
    )
    blocks += ["\n".join(errors)] * bool(errors)
    is_few = len(runs) <= (_MOST_PASSES_PLOTTED if compared else 1)
    detailed = [one for one in runs if one.status != "healthy" or is_few]
    room -= sum(len(block.encode()) + 2 for block in blocks)
    whole = 0
    for one in detailed:
        section = list(_section(one))
        shown = fitting(section, room)
        blocks += shown if len(shown) > 1 else ()
        room -= sum(len(block.encode()) + 2 for block in shown)
        if len(shown) < len(section):
            break
        whole += 1
    omitted = {
        "table row": len(runs) - len(rows) + len(compared) - len(shown_compared),
        "input error": len(outcome.errors) - len(errors),
    }
    parts = [counted(count, noun) for noun, count in omitted.items() if count]
    parts += [f"details of {counted(len(detailed) - whole, 'run')}"] * (whole < len(detailed))
    if parts:
        blocks.append(f"*Left out to fit a comment: {', '.join(parts)}. The JSON report has everything.*")
    return "\n\n".join(blocks) + "\n"


def fitting(blocks: list[str], room: int) -> list[str]:
    for count, block in enumerate(blocks):
        room -= len(block.encode()) + 2
        if room < 0:
            return blocks[:count]
    return blocks


def _row(one: Diagnosis, name: str) -> str:
    losses = (number(one.loss.first), number(one.loss.last)) if one.loss else ("", "")
    readings = f"{len(run_of(one).loss or run_of(one).leading or ()):,}"
    return f"| {' | '.join((f'{ICONS[one.status]} {one.status}', escaped(name), headline(one), readings, *losses))} |"


def _comparison_head(named: bool) -> tuple[str, str]:
    alignments = ["--:" if n in NUMBERS else "---" for n in range(len(TITLES))]
    return f"{'| Run ' * named}| {' | '.join(TITLES)} |", f"{'|---' * named}|{'|'.join(alignments)}|"


def _comparison_row(name: str, one: Comparison, named: bool) -> str:
    series, *rest, result = cells(one)
    mark = f"{ICONS['healthy']} {result}" if one.passed else f"{ICONS['failed']} **{result}**"
    return f"| {' | '.join((*[escaped(name)] * named, escaped(series), *rest, mark))} |"


def _comparison_plots(diagnosis: Diagnosis) -> Iterator[str]:
    """What failed comes first."""
    for one in sorted(diagnosis.comparison, key=lambda one: one.passed):
        yield plot(comparison_figure(one, diagnosis))


def _section(diagnosis: Diagnosis) -> Iterator[str]:
    yield f"### {ICONS[diagnosis.status]} {escaped(diagnosis.name)}\n\n{escaped(overview(diagnosis))}"
    if summary := own_summary(diagnosis):
        yield escaped(summary)
    if lines := beside_the_table(diagnosis):
        yield "\n".join(f"- {escaped(line)}" for line in lines)
    incidents = incidents_of(diagnosis)
    alarms = [incident for incident in incidents if incident.severity != "info"]
    for count, incident in enumerate(alarms):
        yield "\n\n".join(filter(None, _incident(diagnosis, incident, close_up=count > 0)))
    notes = [_note(one) for one in incidents if one.severity == "info"]
    if notes := notes + [f"- {escaped(notice)}" for notice in diagnosis.notices]:
        yield "\n".join(notes)
    if not alarms:
        yield from filter(
            None, _comparison_plots(diagnosis) if diagnosis.comparison else [plot(main_figure(diagnosis, []))]
        )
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
        yield fenced(quoted_lines(lead))
    yield from map(_cause, lead.causes)
    if lead.next_step:
        yield f"**Try:** {escaped(lead.next_step)}"
    if advice := incident.checkpoint_advice():
        yield f"**Checkpoint:** {escaped(advice)}"
    yield "\n".join(f"- {escaped(remark.strip())}" for remark in lead.context)
    if related := incident.related():
        count = len(incident.symptoms) + len(incident.repeats)
        yield folded(counted(count, "related finding"), ["\n".join(f"- {escaped(remark)}" for remark in related)])
