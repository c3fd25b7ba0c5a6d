"""Runs one rule, and has the policy rule on each symptom that it finds."""

from __future__ import annotations

from typing import NamedTuple

from loss_doctor.measure import Measurements
from loss_doctor.model.diff import Diff
from loss_doctor.model.results import IGNORED, Comparison, Severity
from loss_doctor.policy import Ruling, decide
from loss_doctor.policy.base import Level
from loss_doctor.rules.base import NoFinding, Notice, Rule, Size, Skip, Symptom
from loss_doctor.settings import Settings

_SEVERITIES: dict[Level, Severity] = {Level.INFO: "info", Level.WARNING: "warning", Level.ERROR: "error"}


class Observation(NamedTuple):
    """A symptom that is reported."""

    rule: Rule
    symptom: Symptom
    severity: Severity
    rolled_back: bool = False  # a restart or a later stage left it behind
    stage: Measurements | None = None  # the stage that it was found in, unless a restart overtook it
    why_no_higher: str = ""  # the limit that lowered its severity, if one did
    part: str = ""  # the extent of the earlier stage that it was found in, in words
    attempt: Measurements | None = None  # the attempt that it was found in, if a restart overtook it

    def reworded(self, message: str) -> Observation:
        return self._replace(symptom=self.symptom._replace(message=message))


class Judgement(NamedTuple):
    """All that one rule says of a run."""

    observed: list[Observation]
    withheld: list[tuple[Symptom, Ruling]]  # in doubt, or silenced
    others: list[Comparison | Diff | Notice | NoFinding]

    @property
    def doubts(self) -> list[Symptom]:
        """The symptoms that were left in doubt, each as the note that `inconclusive` would give."""
        return [_as_a_doubt(symptom, ruling) for symptom, ruling in self.withheld if ruling.level is Level.DOUBT]


def judge(rule: Rule, measurements: Measurements, settings: Settings) -> Judgement:
    """Returns all that a rule says of a run, with severities. Raises Skip if the rule cannot run."""
    if rule.name in settings.ignore:
        raise Skip(IGNORED)
    judgement = Judgement([], [], [])
    thresholds = settings.thresholds_for(rule)
    for result in rule.check(measurements, thresholds):
        if not isinstance(result, Symptom):
            judgement.others.append(result)
            continue
        ruling = decide(rule, result, measurements, thresholds)
        symptom = _as_ruled(result, ruling)
        if ruling.level in _SEVERITIES:
            severity = severity_of(rule, _SEVERITIES[ruling.level], settings)
            reason = ruling.reason if ruling.is_lowered and ruling.limit else ""
            judgement.observed.append(Observation(rule, symptom, severity, stage=measurements, why_no_higher=reason))
        else:
            judgement.withheld.append((symptom, ruling))
    return judgement


def severity_of(rule: Rule, ruled: Severity, settings: Settings) -> Severity:
    """The severity that the user set for the rule, or else the policy's. A note, such as of Ctrl-C, stays a note."""
    return settings.severities.get(rule.name, ruled) if ruled != "info" or rule.only_notes else ruled


def _as_a_doubt(symptom: Symptom, ruling: Ruling) -> Symptom:
    details = (f"That is no alarm, because {ruling.reason}.", "Run for longer, or evaluate on fixed data more often.")
    return Symptom(Size.HARMLESS, symptom.message, symptom.at, symptom.series, details=details)


def _as_ruled(symptom: Symptom, ruling: Ruling) -> Symptom:
    """The symptom with its hedged message, if the policy lowered it."""
    return symptom._replace(message=symptom.hedged_message or symptom.message) if ruling.is_lowered else symptom
