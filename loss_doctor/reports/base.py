"""What all reports for people share: findings grouped into incidents, and the sentences that sum up a run."""

from __future__ import annotations

import math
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
from loss_doctor.model.series import ROUND, Moment, Trait
from loss_doctor.reports.timeline import leading_reward, series_at_fault

_MOST_REPEATS_QUOTED = 3
_MOST_CHECKPOINTS_NAMED = 3  # of more, the first and the last say which are meant
STATUSES_WORST_FIRST = ("failed", "warning", *DOUBTS, "healthy")


class Incident(NamedTuple):
    """A finding with all that follows from it. Findings of one rule that recur make one incident."""

    lead: Finding  # the largest, if there are several
    symptoms: tuple[Finding, ...]  # that the lead caused
    repeats: tuple[Finding, ...]  # the other findings of the lead's rule, largest first
    symptoms_of_repeats: tuple[Finding, ...] = ()

    @property
    def other_findings(self) -> tuple[Finding, ...]:
        return (*self.repeats, *self.symptoms, *self.symptoms_of_repeats)

    @property
    def severity(self) -> str:
        return max((finding.severity for finding in (self.lead, *self.symptoms)), key=SEVERITIES.index)

    def remarks(self) -> list[str]:
        """Returns the details in sentences: the lead's context, then the related findings."""
        return [*self.lead.context, *self.related()]

    def related(self) -> list[str]:
        """Returns a line for each rule among the symptoms, then the repeats."""
        symptoms = _by_rule(filter(self._is_worth_telling, self.symptoms))
        peaks = symptoms.pop(self.lead.rule, []) if self.lead.traits.brief else []
        repeats = sorted((*self.repeats, *peaks), key=lambda finding: -(finding.size or 0))
        return [*map(self._symptom_line, symptoms.values()), *self._repeat_lines(repeats)]

    def _symptom_line(self, alike: list[Finding]) -> str:
        first = alike[0]
        are_placed = first.traits.brief and first.place
        last_told = alike[-1] if are_placed else first
        came_first = first.traits.has_onset and (last_told.index or 0) < (self.lead.index or 0)
        # Two series of one step may be written in either order.
        came_first = came_first and (last_told.step is None or last_told.step != self.lead.step)
        label = f"{('Before it' if are_placed else 'From before it') if came_first else 'Also'} [{first.rule}]"
        if are_placed:
            return f"{label}: {first.series} was high {_places(alike)}."
        more = f" (and {len(alike) - 1:,} more)" if alike[1:] else ""
        return f"{label}: {first.message.rstrip('.')}{more}."

    def _repeat_lines(self, repeats: list[Finding]) -> list[str]:
        """Repeats that differ from the lead only in their place get no sentence of their own."""
        if repeats and self.severity == "info":
            return [_more_of_its_kind(self.lead, len(repeats))]
        alike: list[Finding] = []
        others: list[Finding] = []
        for repeat in repeats:
            (alike if repeat.place and repeat.series == self.lead.series else others).append(repeat)
        # One rule can find different things, so only the rule is said to recur.
        lead = self.lead
        also = f"{masked(lead.series or 'It')} was also high" if lead.traits.brief else f"Also [{lead.rule}]:"
        lines = [f"{also} {_places(alike)}."] if alike else []
        lines += [f"Also: {repeat.message}." for repeat in others[:_MOST_REPEATS_QUOTED]]
        untold = len(others) - _MOST_REPEATS_QUOTED
        return [*lines, _more_of_its_kind(self.lead, untold)] if untold > 0 else lines

    def _is_worth_telling(self, symptom: Finding) -> bool:
        """A symptom adds nothing if a cause has just quoted it, or if it is a peak of the very rise that leads."""
        lead = self.lead
        is_within_rise = lead.traits.lasting_rise and (symptom.index or 0) >= (lead.index or 0)
        is_quoted = any(symptom.message in cause.explanation for cause in lead.causes)
        return not (is_quoted or (symptom.traits.brief and is_within_rise))

    def checkpoint_advice(self) -> str | None:
        lead = self.lead
        sentences = []
        if lead.checkpoint and lead.traits.checkpoint == "keep":
            sentences.append(f"Keep {lead.checkpoint}.")
        elif lead.checkpoint:
            resume = "Once that is mended, resume" if lead.retryable is False else "Resume"
            sentences.append(f"{resume} from {lead.checkpoint}.")
        elif lead.lost_checkpoint:
            sentences.append(f"{lead.lost_checkpoint} was saved in time, but later deleted or overwritten.")
        if unsafe := lead.unsafe_checkpoints:
            are_few = len(unsafe) <= _MOST_CHECKPOINTS_NAMED
            named = listed(unsafe) if are_few else f"{unsafe[0]}, {unsafe[-1]} and all that were saved between"
            sentences.append(f"Saved from the onset on, and so suspect: {named}.")
        return " ".join(sentences) or None


def _more_of_its_kind(lead: Finding, count: int) -> str:
    return f"Also [{lead.rule}]: {counted(count, 'more finding')}, which --format json lists."


def _places(findings: list[Finding]) -> str:
    """Says where the first few of these findings are, in the order of the log, and counts the rest."""
    named = sorted(findings[:_MOST_REPEATS_QUOTED], key=lambda finding: finding.index or 0)
    rest = len(findings) - len(named)
    places = list(dict.fromkeys(finding.place for finding in named))  # one epoch may hold several
    more = f"; --format json lists {counted(rest, 'more finding')}" if rest else ""
    return " and ".join(filter(None, (", ".join(places[:-1]), places[-1]))) + more


def _by_rule(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.rule, []).append(finding)
    return groups


def incidents_of(diagnosis: Diagnosis) -> list[Incident]:
    """Groups a run's findings into incidents, worst first."""
    findings = diagnosis.findings
    symptoms_of: dict[int, list[Finding]] = {}
    by_rule_and_severity: dict[tuple[str, str], list[int]] = {}
    for index, finding in enumerate(findings):
        if finding.caused_by is None:
            by_rule_and_severity.setdefault((finding.rule, finding.severity), []).append(index)
        else:
            symptoms_of.setdefault(finding.caused_by, []).append(finding)
    # Beside a warning or an error, the note that the run is inconclusive goes without saying.
    if any(finding.severity != "info" for finding in findings):
        by_rule_and_severity.pop((DOUBTS[-1], "info"), None)
    incidents = []
    for indices in by_rule_and_severity.values():
        lead, *rest = sorted(indices, key=lambda index: -(findings[index].size or 0))
        repeats = tuple(findings[index] for index in rest)
        symptoms_of_repeats = tuple(symptom for index in rest for symptom in symptoms_of.get(index, ()))
        incidents.append(Incident(findings[lead], tuple(symptoms_of.get(lead, ())), repeats, symptoms_of_repeats))
    return sorted(
        incidents, key=lambda incident: (-SEVERITIES.index(incident.severity), incident.lead.rule not in DOUBTS)
    )


def doubt_of(diagnosis: Diagnosis) -> Finding | None:
    """Returns the finding that makes a run incomplete or inconclusive, or None if it has another status."""
    return next((finding for finding in diagnosis.findings if finding.rule == diagnosis.status), None)


def summary_unless_repeated(diagnosis: Diagnosis) -> str:
    """Returns the run's summary, or an empty string if a finding is about to say the very same."""
    is_said = any(diagnosis.summary.rstrip(".") == finding.message.rstrip(".") for finding in diagnosis.findings)
    return "" if is_said else diagnosis.summary


def alarms_of(diagnosis: Diagnosis) -> list[Incident]:
    """Returns the incidents that are warnings or errors, worst first."""
    return [incident for incident in incidents_of(diagnosis) if incident.severity != "info"]


def is_only_compared(diagnosis: Diagnosis) -> bool:
    """Whether a run has baselines and no other trouble, so that its plots need show only the comparison."""
    return bool(diagnosis.comparison) and all(
        incident.lead.traits.against_baseline for incident in alarms_of(diagnosis)
    )


def worst_first(outcome: Outcome) -> list[Diagnosis]:
    """Sorts the runs by status, then by their last loss. A missing or NaN loss counts as the highest."""

    def badness(diagnosis: Diagnosis) -> tuple[int, float]:
        last_loss = diagnosis.loss.last if diagnosis.loss else math.nan
        return -STATUSES_WORST_FIRST.index(diagnosis.status), math.inf if math.isnan(last_loss) else last_loss

    return sorted(outcome.diagnoses, key=badness, reverse=True)


def reading_count(diagnosis: Diagnosis) -> int:
    """Returns how many readings a run has of its loss, or else of the curve that stands for it."""
    return len(run_of(diagnosis).leading or ())


def overview(diagnosis: Diagnosis) -> str:
    """Returns what was read, as in "text, 300 readings of loss, steps 2-600"."""
    run = run_of(diagnosis)
    loss, series = diagnosis.loss, run.loss
    if series is None and run.leading:
        readings = counted(len(run.leading), "reading")
        return f"{diagnosis.format}, {readings} of {masked(run.leading.name)}, no training loss found"
    if loss is None or series is None:
        return f"{diagnosis.format}, no training loss found"
    text = f"{diagnosis.format}, {series.count_of()} of {loss.name}"
    if loss.first_step is None or loss.last_step is None:
        return text
    # Where the counter goes back with no epoch to say why, its last value says little of what was read.
    first_line, last_line = (run.origin.line_of(int(row)) for row in series.row[[0, -1]])
    has_rounds = series.epoch is not None and series.epoch_name == ROUND
    goes_back = len(run.restarts) or series.progress is None or has_rounds
    if goes_back and first_line and last_line and first_line < last_line:
        return f"{text}, on lines {first_line:,}-{last_line:,}"
    if series.epoch is not None or len(run.restarts) or series.progress is None:
        return f"{text}, the last at {series.moment(-1).as_logged()}"
    if loss.first_step == loss.last_step:
        return f"{text}, at {series.moment(0).as_logged()}"
    roughly = "about " if Trait.ESTIMATED_STEPS in series.traits else ""
    return f"{text}, {roughly}{series.unit}s {step_label(loss.first_step)}-{step_label(loss.last_step)}"


def headline(diagnosis: Diagnosis) -> str:
    """Returns the worst incident in a few words, for a table, or an empty string."""
    lead = next((incident.lead for incident in alarms_of(diagnosis)), None)
    if lead is None:
        return ""
    if lead.step is None or not lead.traits.has_onset:
        return lead.rule
    series = series_at_fault(lead, run_of(diagnosis)) or run_of(diagnosis).leading
    unit, epoch_name = (series.unit, series.epoch_name) if series else ("step", "epoch")
    return f"{lead.rule} at {Moment(0, lead.step, lead.epoch, None, unit, epoch_name)}"


def status_counts(outcome: Outcome) -> str:
    """Returns how many runs have each status, as in "1 failed, 3 healthy"."""
    statuses = [diagnosis.status for diagnosis in outcome.diagnoses]
    words = {status: status for status in STATUSES_WORST_FIRST} | {"warning": "with warnings"}
    parts = [f"{statuses.count(status):,} {word}" for status, word in words.items() if status in statuses]
    if outcome.errors:
        parts.append(f"{len(outcome.errors):,} not judged")
    return ", ".join(parts)


def not_checked(diagnosis: Diagnosis) -> str:
    """Returns a sentence on the skipped rules, or an empty string. It names `missed_checks`, and counts the rest."""
    if diagnosis.verdict == "failed" or not diagnosis.skipped:
        return ""
    named = missed_checks(diagnosis)
    rest = len(diagnosis.skipped) - len(named)
    if not named:
        return f"Not checked: {counted(rest, 'rule')} with nothing to go on here (see --format json)."
    more = f"; {rest} more (see --format json)" if rest else ""
    return f"Not checked: {_with_reasons(named)}{more}."


def missed_checks(diagnosis: Diagnosis) -> list[Skipped]:
    """Returns the skipped rules whose silence could be mistaken for a pass."""
    return [skipped for skipped in diagnosis.skipped if _weakens_a_pass(skipped, diagnosis)]


def _weakens_a_pass(skipped: Skipped, diagnosis: Diagnosis) -> bool:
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
    """Returns the evidence as lines. No line starts with the log's text, which a CI runner could take for a command."""
    return [f"line {quote.line}  {quote.text}" if quote.line else f"> {quote.text}" for quote in finding.evidence]


def plain_text(incident: Incident) -> str:
    """Returns an incident as lines of text, for reports that have no layout of their own."""
    lead = incident.lead
    lines = [lead.message, *quoted_lines(lead)]
    lines += [f"{cause_label(cause)}: {cause.explanation} Try: {cause.advice}" for cause in lead.causes]
    if lead.next_step:
        lines.append(f"Try: {lead.next_step}")
    return "\n".join(filter(None, (*lines, incident.checkpoint_advice(), *incident.remarks())))
