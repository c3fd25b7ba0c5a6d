"""Tells each incident once, and again only if it worsens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.model.results import SEVERITIES, Diagnosis, Finding, Outcome, Subject
from loss_doctor.reports.json_report import SCHEMA_VERSION, plain

# An onset's estimate moves a little as readings arrive.
_NEAR_READINGS, _NEAR_SHARE = 10, 0.02


class News(NamedTuple):
    run: Diagnosis
    finding: Finding

    def line(self) -> str:
        line = f"{self.run.name}: {self.finding.severity}[{self.finding.rule}] {self.finding.message}"
        return f"./{line}" if line.lstrip().startswith("::") else line

    def json_line(self) -> str:
        run = self.run
        fields = {"input": run.input, "name": run.name, "verdict": run.verdict, "finding": plain(self.finding)}
        return json.dumps({"schema_version": SCHEMA_VERSION, **fields}, allow_nan=False)


class Announcer:
    def __init__(self) -> None:
        self._told: dict[str, list[Finding]] = {}

    def news(self, outcome: Outcome) -> Iterator[News]:
        for run in outcome.diagnoses:
            points = run.loss.points if run.loss else 0
            # A log that started over has new incidents at old places.
            told = self._told[run.name] = [old for old in self._told.get(run.name, []) if (old.index or 0) <= points]
            for place, finding in enumerate(run.findings):
                if finding.caused_by is not None:
                    continue
                worst = (
                    max((one for one in run.findings if one is finding or one.caused_by == place), key=_rank)
                    if finding.severity != "error"
                    else finding
                )
                if worst.severity != "info" and not any(_covers(old, worst, points) for old in told):
                    told.append(worst)
                    yield News(run, worst)


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _covers(old: Finding, new: Finding, points: int) -> bool:
    if _rank(old) < _rank(new):
        return False
    distance = abs((old.index or 0) - (new.index or 0))
    if old.rule == new.rule:
        return not new.traits.recurs or distance <= _NEAR_READINGS
    about_the_curve = not any(one.traits.subject is Subject.JOB or one.traits.stands_alone for one in (old, new))
    return about_the_curve and distance <= max(_NEAR_READINGS, _NEAR_SHARE * points)
