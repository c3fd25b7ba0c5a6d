"""Runs the rules on a run, joins their symptoms into incidents, and explains each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from loss_doctor.diagnose.findings import FactsBeside, to_findings
from loss_doctor.diagnose.incidents import find_roots, without_restatements
from loss_doctor.diagnose.judging import Judgement, Observation, judge, severity_of
from loss_doctor.diagnose.summary import summary_of
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError
from loss_doctor.measure import Measurements
from loss_doctor.model.diff import Diff
from loss_doctor.model.ending import is_cured
from loss_doctor.model.results import Comparison, Diagnosis, LossSummary, Skipped
from loss_doctor.model.run import Run
from loss_doctor.rules import CRASH, INCONCLUSIVE, RULES
from loss_doctor.rules.base import Notice, Rule, Skip, Symptom
from loss_doctor.settings import Settings

_MOST_ROLLED_BACK_ATTEMPTS = 20
# An overtaken stretch is judged with this many readings of what led up to it.
_LEAD_UP_READINGS = 20_000


@np.errstate(all="ignore")  # overflow on the way to a verdict is no news
def diagnose(run: Run, settings: Settings, given_as: str, beside: FactsBeside = dict) -> Diagnosis:
    whole = Measurements(run)
    *earlier_stages, (_, last_stage) = stages_of(run) or [("", whole)]
    judgements: list[Judgement] = []
    skipped, refusals = [], []
    for rule in RULES:
        try:
            judgements.append(judge(rule, whole if rule.spans_stages else last_stage, settings))
        except Skip as reason:
            skipped.append(_skipped(rule, str(reason)))
        except LossDoctorError as refusal:
            skipped.append(_skipped(rule, str(refusal)))
            refusals.append(refusal)
    observed = [_placed(one, run) for judgement in judgements for one in judgement.observed]
    observed = without_restatements([*observed, *_rolled_back(last_stage.whole, settings)])
    for _, stage in earlier_stages:
        # A job that has gone on to its next fold or model is not stopped for the last.
        found = _in_earlier_stage(stage, settings)
        observed += [one._replace(severity="warning") if run.live else one for one in found]
    observed = _with_doubt(observed, [doubt for judgement in judgements for doubt in judgement.doubts], settings)
    # A live run may yet become fit to judge, and a failed one has its verdict anyway.
    if refusals and not run.live and all(one.severity != "error" for one in observed):
        raise refusals[0]
    roots = find_roots(observed, run.loss)
    order = sorted(range(len(observed)), key=lambda n: (observed[n].symptom.row, observed[n].rule is CRASH))
    place = {old: new for new, old in enumerate(order)}
    ordered_roots = [None if (root := roots[old]) is None else place[root] for old in order]
    findings = to_findings([observed[old] for old in order], ordered_roots, whole, beside)
    others = [result for judgement in judgements for result in judgement.others]
    return Diagnosis(
        given_as,
        run.name,
        run.format,
        _loss_summary(run),
        tuple(findings),
        tuple(skipped),
        tuple(map(masked, (*run.notices, *(one.text for one in others if isinstance(one, Notice))))),
        run,
        tuple(replace(one, series=masked(one.series)) for one in others if isinstance(one, Comparison)),
        masked(summary_of(findings, last_stage, _is_a_later_part(last_stage, run))),
        next((one for one in others if isinstance(one, Diff)), None),
    )


@lru_cache(maxsize=256)  # the runs of a sweep skip the same rules for the same reasons
def _skipped(rule: Rule, reason: str) -> Skipped:
    return Skipped(rule.name, masked(reason.rstrip(".")), rule.traits)


def _is_a_later_part(judged: Measurements, run: Run) -> bool:
    """Whether the curves were judged without the log's first readings, which a restart or a new stage left behind."""
    return judged.run.loss is not None and run.loss is not None and bool(judged.run.loss.row[0] > run.loss.row[0])


def _placed(one: Observation, run: Run) -> Observation:
    """What is said of a whole curve must say which, where the log holds several."""
    is_of_a_whole_curve = not one.rule.traits.has_onset and not one.rule.spans_stages and not one.rule.traits.reassures
    if is_of_a_whole_curve and one.stage and _is_a_later_part(one.stage, run):
        return one.reworded(f"{one.symptom.message} (in the last part of the log)")
    return one


def _with_doubt(observed: list[Observation], doubts: list[Symptom], settings: Settings) -> list[Observation]:
    """A failure is a conclusion. And a run with no alarm is inconclusive if any trouble is left in doubt."""
    rule = INCONCLUSIVE
    others = [one for one in observed if one.rule is not rule]
    if any(one.severity == "error" and not one.rule.only_notes for one in others):
        return others
    is_explained = len(others) < len(observed) or any(one.severity == "warning" for one in others)
    if not doubts or is_explained or rule.name in settings.ignore:
        return observed
    return [*observed, Observation(rule, doubts[0], severity_of(rule, "info", settings))]


def stages_of(run: Run) -> list[tuple[str, Measurements]]:
    """Each as a run of its own. Only the last can still be going."""
    ends = [*(stage.start for stage in run.stages[1:]), len(run.loss or ())]
    parts = [
        replace(run.part(one.start, end), kind=one.kind or run.kind) for one, end in zip(run.stages, ends, strict=False)
    ]
    parts[:-1] = (replace(part, live=None) for part in parts[:-1])
    return [(stage.name, Measurements(part)) for stage, part in zip(run.stages, parts, strict=True)]


def _alarms(rules: Iterable[Rule], measurements: Measurements, settings: Settings) -> Iterator[Observation]:
    for rule in rules:
        with suppress(Skip):
            yield from (one for one in judge(rule, measurements, settings).observed if one.severity != "info")


def _in_earlier_stage(measurements: Measurements, settings: Settings) -> list[Observation]:
    """Any fold or model can fail the run."""
    rules = (rule for rule in RULES if not rule.spans_stages and not rule.only_notes)
    observed = without_restatements(
        [*_rolled_back(measurements.whole, settings), *_alarms(rules, measurements, settings)]
    )
    where = f"(in an earlier part of the log: {_readings_of(measurements)})"
    return [one.reworded(f"{one.symptom.message} {where}")._replace(rolled_back=True) for one in observed]


def _readings_of(stage: Measurements) -> str:
    loss = stage.whole.loss
    assert loss is not None
    first, last = ((loss.moment(end).reading or 0) + 1 for end in (0, -1))
    return f"readings {first:,}-{last:,}"


def _rolled_back(run: Run, settings: Settings) -> Iterator[Observation]:
    """Trouble in readings that a later attempt overtook, judged as if the log had ended with their attempt."""
    if run.loss is None or run.surviving is None:
        return
    ends = run.restarts[-_MOST_ROLLED_BACK_ATTEMPTS:].tolist()
    starts = [0, *run.restarts.tolist()[-_MOST_ROLLED_BACK_ATTEMPTS - 1 : -1]][-len(ends) :]
    for start, end in zip(starts, ends, strict=True):
        overtaken = start + int(run.surviving[start:end].sum())
        if overtaken == end:
            continue
        earlier = np.flatnonzero(run.surviving[:start])[-_LEAD_UP_READINGS:]
        readings = np.concatenate((earlier[run.loss.axis[earlier] < run.loss.axis[start]], np.arange(start, end)))
        attempt = Measurements(replace(run.keeping_indices(readings), live=None))
        for rule, symptom, severity, *_ in _alarms((rule for rule in RULES if rule.on_rolled_back), attempt, settings):
            if symptom.row >= run.loss.row[overtaken]:
                if severity == "error" and not is_cured(run, symptom.row):
                    found = Observation(rule, symptom, severity)
                    yield found.reworded(f"{symptom.message}; no later attempt got past it")
                    continue
                message = f"{symptom.message} (before the counter went back)"
                ended = symptom._replace(message=message, end=symptom.end or run.loss.moment(end))
                yield Observation(rule, ended, "warning", rolled_back=True)


def _loss_summary(run: Run) -> LossSummary | None:
    loss = run.loss
    if loss is None:
        return None
    first, last = loss.moment(0).step, loss.moment(-1).step
    values = loss.value if loss.logged is None else loss.logged
    return LossSummary(masked(loss.name), len(loss), float(values[0]), float(values[-1]), first, last)
