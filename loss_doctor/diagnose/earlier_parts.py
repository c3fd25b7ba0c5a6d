"""Judges the parts of a log that the run has left behind: earlier stages, and attempts that a restart overtook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from loss_doctor.diagnose.incidents import without_restatements
from loss_doctor.diagnose.judging import Observation, judge
from loss_doctor.measure import FRESH_START, Measurements
from loss_doctor.model.ending import is_cured
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Run
from loss_doctor.model.series import Trait
from loss_doctor.rules import RULES
from loss_doctor.rules.base import Rule, Skip
from loss_doctor.settings import Settings

_CUT_SHORT = 0.05  # of the longest stage; a warm-up can take that long
_MOST_ROLLED_BACK_ATTEMPTS = 20  # the latest are judged, which bounds the cost
_BY_CHANCE = 0.01  # of the stages; among so many sound curves, such as federated clients', a few look broken
_NEAR = 0.1  # of what was learned; a new model begins further from the last one's end
# An overtaken stretch is judged with this many readings of what led up to it.
_LEAD_UP_READINGS = 20_000


def stages_of(run: Run) -> list[Measurements]:
    """Each stage as a run of its own, or none if the run is all of a piece. Only the last can still be going."""
    ends = [*(stage.start for stage in run.stages[1:]), len(run.loss or ())]
    longest = max((end - stage.start for stage, end in zip(run.stages, ends, strict=False)), default=1)
    stages: list[Measurements] = []
    for stage, end in zip(run.stages, ends, strict=False):
        is_last = len(stages) == len(run.stages) - 1
        part = replace(run.part(stage.start, end), kind=stage.kind or run.kind, live=run.live if is_last else None)
        if not is_last and end - stage.start < _CUT_SHORT * longest:
            part = replace(part, is_cut_short=not _finishes_before(run, end))
        stages.append(
            Measurements(replace(part, is_earlier_stage=not is_last, begins_trained=_goes_on(run, stage.start)))
        )
    return stages


def _finishes_before(run: Run, index: int) -> bool:
    """Whether closing words stand between a reading and the one before it."""
    loss = run.loss
    return loss is not None and any(loss.count_before(event.row) == index for event in run.events_of(EventKind.FINISH))


def _goes_on(run: Run, start: int) -> bool:
    """Whether the loss begins a stage far nearer to where it just was than to where the log began."""
    assert run.loss is not None
    first, before, after = run.loss.value[[0, start - 1, start]]
    return bool(start and after < FRESH_START * first and abs(after - before) < _NEAR * (first - after))


def trouble_in_earlier_stages(stages: Sequence[Measurements], settings: Settings, is_live: bool) -> list[Observation]:
    """The warnings and errors of the stages that are over, since any fold or model can fail the run."""
    by_stage = [_trouble_in(stage, settings) for stage in stages]
    failed = [index for index, found in enumerate(by_stage) if any(alarm.severity == "error" for alarm in found)]
    if len(failed) <= _BY_CHANCE * (len(stages) + 1):
        for index in failed:  # the policy rules on them again, knowing that
            by_stage[index] = _trouble_in(Measurements(replace(stages[index].whole, is_a_rare_failure=True)), settings)
    alarms = [alarm for found in by_stage for alarm in found]
    # A job that has gone on to its next fold or model is not stopped for the last.
    return [alarm._replace(severity="warning") for alarm in alarms] if is_live else alarms


def _trouble_in(stage: Measurements, settings: Settings) -> list[Observation]:
    rules = (rule for rule in RULES if not rule.spans_stages and not rule.only_notes)
    alarms = without_restatements([*rolled_back_trouble(stage.whole, settings), *_alarms(rules, stage, settings)])
    return [_of_an_earlier_part(alarm, _part_with(alarm, stage)) for alarm in alarms]


def _part_with(alarm: Observation, stage: Measurements) -> Run:
    """The readings that an alarm was raised on. One stage may hold many attempts."""
    if alarm.attempt:
        return alarm.attempt.whole
    return stage.run if alarm.stage else stage.whole


def rolled_back_trouble(run: Run, settings: Settings) -> Iterator[Observation]:
    """Trouble in readings that a later attempt overtook, judged as if the log had ended with their attempt."""
    if run.loss is None or run.surviving is None:
        return
    ends = run.restarts[-_MOST_ROLLED_BACK_ATTEMPTS:].tolist()
    starts = [0, *run.restarts.tolist()[-_MOST_ROLLED_BACK_ATTEMPTS - 1 : -1]][-len(ends) :]
    rules = [rule for rule in RULES if rule.on_rolled_back]
    for start, end in zip(starts, ends, strict=True):
        first_overtaken = start + int(run.surviving[start:end].sum())
        if first_overtaken == end:
            continue
        earlier = np.flatnonzero(run.surviving[:start])[-_LEAD_UP_READINGS:]
        lead_up = earlier[run.loss.axis[earlier] < run.loss.axis[start]]
        attempt = replace(run.keeping_indices(np.concatenate((lead_up, np.arange(start, end)))), live=None)
        measured = Measurements(attempt)
        for rule, symptom, severity, *_ in _alarms(rules, measured, settings):
            if symptom.row < run.loss.row[first_overtaken]:
                continue
            if severity == "error" and not is_cured(run, symptom.row):
                yield Observation(rule, symptom, severity, attempt=measured).reworded(
                    f"{symptom.message}; the counter then went back, and never got past it"
                )
            else:
                message = f"{symptom.message} (before the counter went back)"
                ended = symptom._replace(message=message, end=symptom.end or run.loss.moment(end))
                yield Observation(rule, ended, "warning", rolled_back=True, attempt=measured)


def _alarms(rules: Iterable[Rule], measurements: Measurements, settings: Settings) -> Iterator[Observation]:
    """The warnings and errors of these rules."""
    for rule in rules:
        with suppress(Skip):
            observed = judge(rule, measurements, settings).observed
            yield from (observation for observation in observed if observation.severity != "info")


def _of_an_earlier_part(alarm: Observation, part: Run) -> Observation:
    loss = part.loss
    assert loss is not None
    # An evaluation may come before the part's first loss, or after its last.
    curve = alarm.symptom.curve
    rows = [*loss.row[[0, -1]], *(curve.series.row[[0, -1]] if curve and curve.is_held_out else ())]
    first, last = (part.origin.line_of(int(row)) for row in (min(rows), max(rows)))
    if first and last and first < last:
        extent = f"lines {first:,}-{last:,}"
    else:
        extent = "readings {:,}-{:,}".format(*((loss.moment(end).reading or 0) + 1 for end in (0, -1)))
        extent = f"roughly {extent}" if Trait.SIFTED in loss.traits else extent
    message = f"{alarm.symptom.message} (in an earlier part of the log: {extent})"
    return alarm.reworded(message)._replace(rolled_back=True, part=extent)
