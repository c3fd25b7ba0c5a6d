"""The reading of a diagnosis that all reports for people share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, listed, step_label
from loss_doctor.model.results import (
    DOUBTS,
    IGNORED,
    SEVERITIES,
    Cause,
    Diagnosis,
    Finding,
    Outcome,
    Skipped,
    run_of,
)
from loss_doctor.model.run import Moment
from loss_doctor.reports.timeline import leading_reward, series_at_fault

_WORST_FEW = 3
STANDINGS = ("failed", "warning", *DOUBTS, "healthy")


class Incident(NamedTuple):
    """A finding with all that follows from it. Findings of one rule that recur are told as one."""

    lead: Finding
    symptoms: tuple[Finding, ...]
    repeats: tuple[Finding, ...]
    symptoms_of_repeats: tuple[Finding, ...] = ()

    @property
    def followers(self) -> tuple[Finding, ...]:
        """All but the lead."""
        return (*self.repeats, *self.symptoms, *self.symptoms_of_repeats)

    @property
    def severity(self) -> str:
        return max((one.severity for one in (self.lead, *self.symptoms)), key=SEVERITIES.index)

    def remarks(self) -> list[str]:
        """The details: what came before and after, in sentences."""
        return [*self.lead.context, *self.related()]

    def related(self) -> list[str]:
        lines, lead = [], self.lead
        for rule, group in _by_rule(filter(self._adds_something, self.symptoms)).items():
            first, more = group[0], f" (and {len(group) - 1:,} more)" if len(group) > 1 else ""
            came_first = first.traits.has_onset and (first.index or 0) < (lead.index or 0)
            lines.append(f"{'Before it' if came_first else 'Also'} [{rule}]: {first.message.rstrip('.')}{more}.")
        if self.repeats:
            lines.append(
                f"Of {len(self.repeats) + 1:,} such, this one stands out most from its surroundings. Next:"
                if self.lead.size
                else f"{len(self.repeats):,} more:"
            )
            lines += [f"{one.message}." for one in self.repeats[:_WORST_FEW]]
        return lines

    def _adds_something(self, symptom: Finding) -> bool:
        """Unless a cause has just quoted it, or it is a peak of the very rise that leads."""
        lead = self.lead
        is_within = lead.traits.lasting_rise and (symptom.index or 0) >= (lead.index or 0)
        is_quoted = any(symptom.message in cause.explanation for cause in lead.causes)
        return not (is_quoted or (symptom.traits.brief and is_within))

    def checkpoint_advice(self) -> str | None:
        lead, sentences = self.lead, []
        if lead.checkpoint and lead.traits.checkpoint == "keep":
            sentences.append(f"Keep {lead.checkpoint}.")
        elif lead.checkpoint:
            resume = "Once that is mended, resume" if lead.retryable is False else "Resume"
            sentences.append(f"{resume} from {lead.checkpoint}.")
        elif lead.lost_checkpoint:
            sentences.append(f"No safe checkpoint is left: {lead.lost_checkpoint} was deleted or overwritten.")
        elif lead.unsafe_checkpoints:
            sentences.append("No safe checkpoint was found.")
        if lead.unsafe_checkpoints:
            sentences.append(f"Unsafe, being saved from the onset on: {listed(lead.unsafe_checkpoints)}.")
        return " ".join(sentences) or None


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
    # Beside an alarm, that nothing shows the run to be healthy goes without saying.
    if any(finding.severity != "info" for finding in findings):
        alike.pop((DOUBTS[-1], "info"), None)
    for places in alike.values():
        lead, *rest = sorted(places, key=lambda place: -(findings[place].size or 0))
        repeats = tuple(findings[n] for n in rest)
        theirs = tuple(symptom for n in rest for symptom in symptoms.get(n, ()))
        incidents.append(Incident(findings[lead], tuple(symptoms.get(lead, ())), repeats, theirs))
    return sorted(incidents, key=lambda one: (-SEVERITIES.index(one.severity), one.lead.rule not in DOUBTS))


def doubt_of(diagnosis: Diagnosis) -> Finding | None:
    """Why a run with nothing wrong cannot be called healthy."""
    return next((finding for finding in diagnosis.findings if finding.rule == diagnosis.status), None)


def own_summary(diagnosis: Diagnosis) -> str:
    """The sentence of why, unless a finding is about to say the very same."""
    is_said = any(diagnosis.summary.rstrip(".") == finding.message.rstrip(".") for finding in diagnosis.findings)
    return "" if is_said else diagnosis.summary


def alarms_of(diagnosis: Diagnosis) -> list[Incident]:
    return [incident for incident in incidents_of(diagnosis) if incident.severity != "info"]


def is_only_compared(diagnosis: Diagnosis) -> bool:
    """Whether its plots need show nothing but how it stands against its baselines."""
    return bool(diagnosis.comparison) and all(
        incident.lead.traits.against_baseline for incident in alarms_of(diagnosis)
    )


def ranked(outcome: Outcome) -> list[Diagnosis]:
    """Worst first: by verdict, then by the last loss."""

    def badness(one: Diagnosis) -> tuple[int, float]:
        last = one.loss.last if one.loss else float("nan")
        return -STANDINGS.index(one.status), last if last == last else float("inf")

    return sorted(outcome.diagnoses, key=badness, reverse=True)


def overview(diagnosis: Diagnosis) -> str:
    loss, series = diagnosis.loss, run_of(diagnosis).loss
    if series is None and (other := run_of(diagnosis).leading):
        return f"{diagnosis.format}, {counted(len(other), 'reading')} of {masked(other.name)}, no training loss"
    if loss is None or series is None:
        return f"{diagnosis.format}, no training loss"
    text = f"{diagnosis.format}, {counted(loss.points, 'reading')} of {loss.name}"
    if loss.first_step is None or loss.last_step is None:
        return text
    if series.epoch is not None or len(run_of(diagnosis).restarts):
        return f"{text}, the last at {series.moment(-1)}"
    return f"{text}, {series.unit}s {step_label(loss.first_step)}-{step_label(loss.last_step)}"


def headline(diagnosis: Diagnosis) -> str:
    """The worst incident in a few words, for a table."""
    lead = next((incident.lead for incident in alarms_of(diagnosis)), None)
    if lead is None:
        return ""
    if lead.step is None or not lead.traits.has_onset:
        return lead.rule
    series = series_at_fault(lead, run_of(diagnosis)) or run_of(diagnosis).leading
    unit, epoch_name = (series.unit, series.epoch_name) if series else ("step", "epoch")
    return f"{lead.rule} at {Moment(0, lead.step, lead.epoch, None, unit, epoch_name)}"


def tally(outcome: Outcome) -> str:
    verdicts = [one.status for one in outcome.diagnoses]
    words = {verdict: verdict for verdict in STANDINGS} | {"warning": "with warnings"}
    parts = [f"{verdicts.count(verdict):,} {word}" for verdict, word in words.items() if verdict in verdicts]
    if outcome.errors:
        parts.append(f"{len(outcome.errors):,} not judged")
    return ", ".join(parts)


def not_checked(diagnosis: Diagnosis) -> str:
    """One sentence. It names only the rules whose silence could be mistaken for a pass, and counts the rest."""
    if diagnosis.verdict == "failed" or not diagnosis.skipped:
        return ""
    named = missed_checks(diagnosis)
    rest = len(diagnosis.skipped) - len(named)
    if not named:
        return f"Not checked: {counted(rest, 'rule')} with nothing to go on here (see --format json)."
    return f"Not checked: {_with_reasons(named)}{f'; {rest} more (see --format json)' if rest else ''}."


def missed_checks(diagnosis: Diagnosis) -> list[Skipped]:
    return [one for one in diagnosis.skipped if _matters(one, diagnosis)]


def _matters(skipped: Skipped, diagnosis: Diagnosis) -> bool:
    run = run_of(diagnosis)
    if skipped.reason == IGNORED or (skipped.traits.against_baseline and run.baselines):
        return True
    return skipped.traits.vital_for == ("reward" if leading_reward(run) else "loss")


def _with_reasons(rules: Iterable[Skipped]) -> str:
    reasons: dict[str, list[str]] = {}
    for skipped in rules:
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
    lines += [f"{cause_label(cause)}: {cause.explanation} Try: {cause.advice}" for cause in lead.causes]
    lines += [f"Try: {lead.next_step}"] if lead.next_step else []
    return "\n".join(filter(None, (*lines, incident.checkpoint_advice(), *incident.remarks())))
