"""Runs the rules on a run, joins their symptoms into incidents, and explains each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from loss_doctor.diagnose.findings import to_findings
from loss_doctor.diagnose.incidents import Observed, find_roots, without_restatements
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.results import Comparison, Diagnosis, LossSummary, Skipped
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.rules import RULES
from loss_doctor.rules.base import History, Notice, Result, Rule, Skip, Symptom
from loss_doctor.settings import Settings

_MOST_ROLLED_BACK_ATTEMPTS = 20
# An overtaken stretch is judged with this many readings of what led up to it.
_LEAD_UP_READINGS = 20_000


@np.errstate(all="ignore")  # overflow on the way to a verdict is no news
def diagnose(run: Run, settings: Settings, given_as: str) -> Diagnosis:
    history = History(run)
    stages = _stages(run) or [("", history)]
    observed, skipped, refusals = [], [], []
    results: list[Result] = []
    for rule in RULES:
        try:
            found = _results(rule, history if rule.spans_stages else stages[-1][1], settings)
        except (Skip, LossDoctorError) as reason:
            skipped.append(_skipped(rule.name, str(reason)))
            refusals += [reason] * isinstance(reason, LossDoctorError)
        else:
            results += found
            observed += [Observed(rule, one) for one in found if isinstance(one, Symptom)]
    observed = without_restatements([*observed, *_rolled_back(stages[-1][1].whole, settings)])
    for name, earlier in stages[:-1]:
        # A job that has gone on to its next fold or model is not stopped for the last.
        observed += [_as_warning(one) if run.live else one for one in _in_earlier_stage(name, earlier, settings)]
    # A live run may yet become fit to judge, and a failed one has its verdict anyway.
    if refusals and not run.live and all(one.symptom.severity != "error" for one in observed):
        raise refusals[0]
    roots = find_roots(observed, run.loss)
    order = sorted(range(len(observed)), key=lambda n: (observed[n].symptom.row, observed[n].rule.name == "crash"))
    place = {old: new for new, old in enumerate(order)}
    ordered_roots = [None if (root := roots[old]) is None else place[root] for old in order]
    findings = to_findings([observed[old] for old in order], ordered_roots, history)
    return Diagnosis(
        given_as,
        run.name,
        run.format,
        _summary(run),
        tuple(findings),
        tuple(skipped),
        tuple(map(masked, (*run.notices, *(one.text for one in results if isinstance(one, Notice))))),
        run,
        tuple(replace(one, series=masked(one.series)) for one in results if isinstance(one, Comparison)),
    )


@lru_cache(maxsize=256)  # the runs of a sweep skip the same rules for the same reasons
def _skipped(rule: str, reason: str) -> Skipped:
    return Skipped(rule, masked(reason.rstrip(".")))


def _stages(run: Run) -> list[tuple[str, History]]:
    """Each as a run of its own. Only the last can still be going."""
    ends = [*(stage.start for stage in run.stages[1:]), len(run.loss or ())]
    parts = [
        replace(run.part(one.start, end), kind=one.kind or run.kind) for one, end in zip(run.stages, ends, strict=False)
    ]
    parts[:-1] = (replace(part, live=None) for part in parts[:-1])
    return [(stage.name, History(part)) for stage, part in zip(run.stages, parts, strict=True)]


def _in_earlier_stage(name: str, history: History, settings: Settings) -> list[Observed]:
    """Any fold or model can fail the run."""
    observed = list(_rolled_back(history.whole, settings))
    for rule in (rule for rule in RULES if not rule.spans_stages and not rule.only_notes):
        with suppress(Skip):
            observed += [Observed(rule, symptom) for symptom in _symptoms(rule, history, settings)]
    return [
        one._replace(symptom=one.symptom._replace(message=f"{one.symptom.message} (in {name})"), rolled_back=True)
        for one in without_restatements(observed)
        if one.symptom.severity != "info"
    ]


def _as_warning(one: Observed) -> Observed:
    return one._replace(symptom=one.symptom._replace(severity="warning"))


def _symptoms(rule: Rule, history: History, settings: Settings) -> list[Symptom]:
    return [one for one in _results(rule, history, settings) if isinstance(one, Symptom)]


def _results(rule: Rule, history: History, settings: Settings) -> list[Result]:
    if rule.name in settings.ignore:
        raise Skip("ignored")
    if history.run.kind is TrainingKind.RATE_FINDER:
        raise Skip("a learning-rate finder explodes on purpose")
    severity = settings.severities.get(rule.name)
    # What a rule only notes, such as Ctrl-C, stays a note unless notes are all the rule gives.
    return [
        one._replace(severity=severity)
        if severity and isinstance(one, Symptom) and (one.severity != "info" or rule.only_notes)
        else one
        for one in rule.check(history, settings.thresholds_for(rule))
    ]


def _rolled_back(run: Run, settings: Settings) -> Iterator[Observed]:
    """Trouble in readings that a later attempt overtook, judged as if the log had ended with their attempt."""
    if run.loss is None or run.surviving is None:
        return
    ends = run.restarts[-_MOST_ROLLED_BACK_ATTEMPTS:].tolist()
    starts = [0, *run.restarts.tolist()[-_MOST_ROLLED_BACK_ATTEMPTS - 1 : -1]][-len(ends) :]
    for start, end in zip(starts, ends, strict=True):
        overtaken = start + int(run.surviving[start:end].sum())
        earlier = np.flatnonzero(run.surviving[:start])[-_LEAD_UP_READINGS:]
        readings = np.concatenate((earlier[run.loss.axis[earlier] < run.loss.axis[start]], np.arange(start, end)))
        attempt = replace(run.keeping_indices(readings), live=None)
        history = History(attempt)
        for rule in (rule for rule in RULES if rule.on_rolled_back and overtaken < end):
            try:
                symptoms = _symptoms(rule, history, settings)
            except Skip:
                continue
            for symptom in symptoms:
                if symptom.at and symptom.at.row >= run.loss.row[overtaken] and symptom.severity != "info":
                    message = f"{symptom.message.replace('never came back', 'stayed so')}; a restart rolled this back"
                    again = symptom.end or run.loss.moment(end)
                    yield Observed(
                        rule, symptom._replace(severity="warning", message=message, end=again), rolled_back=True
                    )


def _summary(run: Run) -> LossSummary | None:
    loss = run.loss
    if loss is None:
        return None
    first, last = loss.moment(0).step, loss.moment(-1).step
    values = loss.value if loss.logged is None else loss.logged
    return LossSummary(masked(loss.name), len(loss), float(values[0]), float(values[-1]), first, last)
