"""The reading of a diagnosis that all reports for people share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from loss_doctor.display.wording import counted, step_label
from loss_doctor.model.results import SEVERITIES, VERDICTS, Cause, Diagnosis, Finding, Outcome

_WORST_FEW = 3


class Incident(NamedTuple):
    """A finding with all that follows from it. Findings of one rule that recur are told as one."""

    lead: Finding
    symptoms: tuple[Finding, ...]
    repeats: tuple[Finding, ...]

    @property
    def severity(self) -> str:
        return max((one.severity for one in (self.lead, *self.symptoms)), key=SEVERITIES.index)

    def remarks(self) -> list[str]:
        """What came before and after, in sentences."""
        lines = list(self.lead.context)
        for rule, group in _by_rule(self.symptoms).items():
            more = f" (and {len(group) - 1:,} more)" if len(group) > 1 else ""
            when = "Before it" if (group[0].index or 0) < (self.lead.index or 0) else "With it"
            lines.append(f"{when} [{rule}]: {group[0].message}{more}.")
        if self.repeats:
            lines.append(
                f"This is the worst of {len(self.repeats) + 1:,}. Next:"
                if self.lead.size
                else f"{len(self.repeats):,} more:"
            )
            lines += [f"{one.message}." for one in self.repeats[:_WORST_FEW]]
        return lines

    def checkpoint_advice(self) -> str | None:
        if self.lead.checkpoint is None:
            return None
        return f"{'Keep' if self.lead.traits.checkpoint == 'keep' else 'Resume from'} {self.lead.checkpoint}."


def _by_rule(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.rule, []).append(finding)
    return groups


def incidents_of(diagnosis: Diagnosis) -> list[Incident]:
    """Worst first."""
    symptoms: dict[int | None, list[Finding]] = {}
    alike: dict[tuple[str, str], list[int]] = {}
    findings = diagnosis.findings
    for place, finding in enumerate(findings):
        symptoms.setdefault(finding.caused_by, []).append(finding)
        if finding.caused_by is None:
            alike.setdefault((finding.rule, finding.severity), []).append(place)
    incidents = []
    for places in alike.values():
        lead, *rest = sorted(places, key=lambda place: -(findings[place].size or 0))
        incidents.append(Incident(findings[lead], tuple(symptoms.get(lead, ())), tuple(findings[n] for n in rest)))
    return sorted(incidents, key=lambda incident: -SEVERITIES.index(incident.severity))


def alarms_of(diagnosis: Diagnosis) -> list[Incident]:
    return [incident for incident in incidents_of(diagnosis) if incident.severity != "info"]


def ranked(outcome: Outcome) -> list[Diagnosis]:
    """Worst first: by verdict, then by the last loss."""

    def badness(one: Diagnosis) -> tuple[int, float]:
        last = one.loss.last if one.loss else float("nan")
        return VERDICTS.index(one.verdict), last if last == last else float("inf")

    return sorted(outcome.diagnoses, key=badness, reverse=True)


def overview(diagnosis: Diagnosis) -> str:
    loss, series = diagnosis.loss, diagnosis._run.loss
    if loss is None or series is None:
        return f"{diagnosis.format}, no training loss"
    text = f"{diagnosis.format}, {counted(loss.points, 'reading')} of {loss.name}"
    if loss.first_step is None or loss.last_step is None:
        return text
    if series.epoch is not None:
        return f"{text}, up to {series.moment(-1)}"
    return f"{text}, {series.unit}s {step_label(loss.first_step)}-{step_label(loss.last_step)}"


def headline(diagnosis: Diagnosis) -> str:
    """The worst incident in two or three words, for a table."""
    lead = next((incident.lead for incident in alarms_of(diagnosis)), None)
    if lead is None:
        return ""
    return lead.rule if lead.step is None or not lead.traits.has_onset else f"{lead.rule} at {step_label(lead.step)}"


def tally(outcome: Outcome) -> str:
    verdicts = [one.verdict for one in outcome.diagnoses]
    words = {"failed": "failed", "warning": "with warnings", "healthy": "healthy"}
    parts = [f"{verdicts.count(verdict):,} {word}" for verdict, word in words.items() if verdict in verdicts]
    if outcome.errors:
        parts.append(f"{len(outcome.errors):,} not judged")
    return ", ".join(parts)


def not_checked(diagnosis: Diagnosis) -> str:
    reasons: dict[str, list[str]] = {}
    for skipped in diagnosis.skipped:
        reasons.setdefault(skipped.reason, []).append(skipped.rule)
    return "; ".join(f"{', '.join(rules)} ({reason})" for reason, rules in reasons.items())


def cause_label(cause: Cause) -> str:
    return "Worth testing" if cause.suspected else "Likely cause"


def quoted_lines(finding: Finding) -> list[str]:
    """None starts with the log's own text, which a CI runner could take for a command."""
    return [f"line {one.line}  {one.text}" if one.line else f"> {one.text}" for one in finding.evidence]


def plain_text(incident: Incident) -> str:
    """An incident in lines, for reports that have no layout of their own."""
    lead = incident.lead
    lines = [lead.message, *quoted_lines(lead)]
    lines += incident.remarks()
    lines += [f"{cause_label(cause)}: {cause.explanation} Try: {cause.advice}" for cause in lead.causes]
    return "\n".join(filter(None, (*lines, incident.checkpoint_advice())))
