"""Annotations for GitHub Actions."""

from __future__ import annotations

from loss_doctor.display.masking import printable
from loss_doctor.model.results import Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import alarms_of, doubt_of, plain_text, ranked, tally
from loss_doctor.reports.baselines import sentences

# GitHub drops annotations past these without a word.
_MOST_OF_A_LEVEL = 10
_LONGEST_MESSAGE = 4096


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def annotation(level: str, message: str, **properties: object) -> str:
    pairs = (
        f"{key}={_data(printable(str(value))).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value
    )
    return f"::{level} {','.join(pairs)}::{_data(message[:_LONGEST_MESSAGE])}"


def render(outcome: Outcome, screen: Screen) -> str:
    commands: dict[str, list[str]] = {"error": [], "warning": [], "notice": []}
    for diagnosis in ranked(outcome):
        alarms, compared = alarms_of(diagnosis), sentences(diagnosis)
        if compared and not alarms:
            message = f"{diagnosis.name}: " + "\n".join(compared)
            commands["notice"].append(annotation("notice", message, title="lossdoctor baseline"))
        for incident in alarms:
            lead, text = incident.lead, "\n".join((plain_text(incident), *(compared if incident is alarms[0] else ())))
            message, title = f"{diagnosis.name}: {text}", f"lossdoctor {lead.rule}"
            commands[incident.severity].append(
                annotation(incident.severity, message, file=lead.file, line=lead.line, title=title)
            )
        if doubt := doubt_of(diagnosis):
            message, title = f"{diagnosis.name}: {doubt.message}", f"lossdoctor {doubt.rule}"
            commands["notice"].append(annotation("notice", message, file=doubt.file, line=doubt.line, title=title))
    commands["error"] += [
        annotation("error", error.message, title="lossdoctor could not judge") for error in outcome.errors
    ]
    # One notice is kept for saying what was left out.
    lines = [one for level, found in commands.items() for one in found[: _MOST_OF_A_LEVEL - (level == "notice")]]
    if left_out := sum(map(len, commands.values())) - len(lines):
        lines.append(
            annotation("notice", f"{left_out:,} more are past GitHub's limit. See the job summary.", title="lossdoctor")
        )
    return "\n".join((*lines, f"lossdoctor: {tally(outcome)}")) + "\n"
