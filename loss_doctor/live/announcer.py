"""Announces each incident of a live run once, and again only if it worsens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loss_doctor.model.results import SEVERITIES, Diagnosis, Finding, Outcome, Subject
from loss_doctor.reports.json_report import SCHEMA_VERSION, plain

# An onset's estimate moves a little as readings arrive.
_NEAR_READINGS, _NEAR_SHARE = 10, 0.02


class Alert(NamedTuple):
    """A finding to announce, and the diagnosis that it is part of."""

    run: Diagnosis
    finding: Finding

    def line(self) -> str:
        line = f"{self.run.name}: {self.finding.severity}[{self.finding.rule}] {self.finding.message}"
        # GitHub Actions would take a line that starts with `::` for a command.
        return f"./{line}" if line.lstrip().startswith("::") else line

    def json_line(self) -> str:
        run = self.run
        fields = {"input": run.input, "name": run.name, "verdict": run.verdict, "finding": plain(self.finding)}
        return json.dumps({"schema_version": SCHEMA_VERSION, **fields}, allow_nan=False)


class Announcer:
    def __init__(self) -> None:
        self._announced: dict[str, list[Finding]] = {}  # by the name of their run

    def new_alerts(self, outcome: Outcome) -> Iterator[Alert]:
        """Yields the worst finding of each incident that has not yet been announced at that severity."""
        for run in outcome.diagnoses:
            readings = run.loss.points if run.loss else 0
            # A log that started over has new incidents at old indices.
            announced = [old for old in self._announced.get(run.name, []) if (old.index or 0) <= readings]
            self._announced[run.name] = announced
            for index, finding in enumerate(run.findings):
                if finding.caused_by is not None:
                    continue
                worst = _worst_of_incident(run.findings, index)
                if worst.severity != "info" and not any(_covers(old, worst, readings) for old in announced):
                    announced.append(worst)
                    yield Alert(run, worst)


def _worst_of_incident(findings: Sequence[Finding], index: int) -> Finding:
    """Returns the most severe of the finding at `index` and the findings that it caused."""
    root = findings[index]
    if root.severity == "error":
        return root
    return max((finding for finding in findings if finding is root or finding.caused_by == index), key=_severity_order)


def _severity_order(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _covers(old: Finding, new: Finding, readings: int) -> bool:
    """Whether the announced finding `old` is of the same incident as `new`, and at least as severe."""
    if _severity_order(old) < _severity_order(new):
        return False
    distance = abs((old.index or 0) - (new.index or 0))
    if old.rule == new.rule:
        return not new.traits.recurs or distance <= _NEAR_READINGS
    about_the_curve = not any(
        finding.traits.subject is Subject.JOB or finding.traits.stands_alone for finding in (old, new)
    )
    return about_the_curve and distance <= max(_NEAR_READINGS, _NEAR_SHARE * readings)
