"""Annotations for GitHub Actions."""

from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.masking import printable
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import alarms_of, doubt_of, plain_text, status_counts, worst_first
from loss_doctor.reports.baselines import comparison_sentences

# GitHub drops annotations past these without a word.
_MOST_PER_LEVEL = 10
_LONGEST_MESSAGE = 4096


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escaped_property(value: object) -> str:
    return _escaped(printable(str(value))).replace(":", "%3A").replace(",", "%2C")


def annotation(level: str, message: str, **properties: object) -> str:
    pairs = ",".join(f"{key}={_escaped_property(value)}" for key, value in properties.items() if value)
    return f"::{level} {pairs}::{_escaped(message[:_LONGEST_MESSAGE])}"


def render(outcome: Outcome, screen: Screen) -> str:
    by_level: dict[str, list[str]] = {"error": [], "warning": [], "notice": []}
    for diagnosis in worst_first(outcome):
        for level, line in _annotations_of(diagnosis):
            by_level[level].append(line)
    for error in outcome.errors:
        by_level["error"].append(annotation("error", error.message, title="lossdoctor could not judge"))
    lines = [
        *by_level["error"][:_MOST_PER_LEVEL],
        *by_level["warning"][:_MOST_PER_LEVEL],
        *by_level["notice"][: _MOST_PER_LEVEL - 1],  # one notice is kept for saying what was left out
    ]
    left_out = sum(map(len, by_level.values())) - len(lines)
    if left_out:
        message = f"{left_out:,} more are past GitHub's limit. See the job summary."
        lines.append(annotation("notice", message, title="lossdoctor"))
    return "\n".join((*lines, f"lossdoctor: {status_counts(outcome)}")) + "\n"


def _annotations_of(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    """Yields each annotation of one run, after its level. The comparison with baselines goes into the first."""
    alarms = alarms_of(diagnosis)
    comparison = comparison_sentences(diagnosis)
    if comparison and not alarms:
        message = f"{diagnosis.name}: " + "\n".join(comparison)
        yield "notice", annotation("notice", message, title="lossdoctor baseline")
    for incident in alarms:
        lines = [f"{diagnosis.name}: {plain_text(incident)}"]
        if incident is alarms[0]:
            lines += comparison
        lead, level = incident.lead, incident.severity
        title = f"lossdoctor {lead.rule}"
        yield level, annotation(level, "\n".join(lines), file=lead.file, line=lead.line, title=title)
    if doubt := doubt_of(diagnosis):
        message = f"{diagnosis.name}: {doubt.message}"
        title = f"lossdoctor {doubt.rule}"
        yield "notice", annotation("notice", message, file=doubt.file, line=doubt.line, title=title)
